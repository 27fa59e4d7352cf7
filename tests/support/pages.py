"""Opens report pages in a browser, and reads them."""

import json

import pytest

from distprof.cli import report
from support.browser import Browser, find_browser
from support.simulated_job import write_job
from support.workspace import Workspace

MARKS = [
    pytest.mark.browser,
    pytest.mark.xdist_group("browser"),
    pytest.mark.skipif(not find_browser(), reason="no browser; scripts/get-browser fetches one"),
]

STEP = {"next load": 10, "train module forward": 30, "train backward": 50, "train step": 20}
CELLS = ".heat-map .steady .mark"
FRAMES = ".flame .mark"


@pytest.fixture(scope="module")
def _browser(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("browser"))
    try:
        browser = Browser(workspace)
        yield browser
        browser.close()
    finally:
        workspace.end_processes()


@pytest.fixture
def show(_browser, tmp_path):
    """Opens the page of a trace. Whatever a test does there, nothing may fail or be fetched."""
    page = tmp_path / "report.html"

    def show(*traces, **view):
        assert report.main([*map(str, traces), "--html", str(page)]) == 0
        _browser.open(page, **view)
        return _browser

    yield show
    assert _browser.problems() == []
    assert _browser.requests() == [page.as_uri()]


@pytest.fixture
def straggler(tmp_path):
    def work_of(rank, step):
        return STEP | {"next load tokenize": 200 * (rank == 1 and step in (4, 7))}

    return write_job(tmp_path / "job.json", work_of, ranks=3)


def rows_of(page, section):
    return page.each(f"#{section} tr:has(td)", "[...e.cells].map((cell) => cell.textContent)")


def tooltip_of(page):
    assert page.each(".tooltip", "e.checkVisibility()") == [True]
    figures = zip(page.texts(".tooltip dt"), page.texts(".tooltip dd"), strict=True)
    return page.texts(".tooltip b")[0], dict(figures)


def frames_of(page):
    """By function, the percentage of the width."""
    frames = page.each(FRAMES, "[e.textContent, parseFloat(e.style.width)]")
    return {name.partition(" (")[0]: width for name, width in frames}


def write_gpu_step(path, operator, kernels):
    """torch's trace of one step of 100 ms. A kernel is a name, a start and a length."""

    def event(category, name, start, length, pid=7):
        place = {"pid": pid, "tid": 7, "ts": 1000 * start, "dur": 1000 * length}
        return {"ph": "X", "cat": category, "name": name, **place, "args": {}}

    events = [
        event("user_annotation", "ProfilerStep#5", 0, 100),
        event("cpu_op", operator, 10, 80),
        *(event("kernel", *each, pid=0) for each in kernels),
    ]
    path.write_text(json.dumps({"traceEvents": events}))
