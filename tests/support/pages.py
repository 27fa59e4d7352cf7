"""Opens report pages in a browser, and reads them."""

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
