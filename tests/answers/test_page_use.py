"""Finding one's way about the page: by keyboard, by Back, on a phone and in a zoom."""

import html
import itertools

import pytest

from distprof.cli import report
from support.layouts import Layout, simulate
from support.pages import FRAMES, MARKS, frames_of, rows_of, tooltip_of, write_gpu_step
from support.pages import _browser as _browser
from support.pages import show as show
from support.pages import straggler as straggler
from support.simulated_job import write_job

pytestmark = MARKS

STATUS = "#flame-graph [role=status]"
IS_ON_SCREEN = "((b) => b.top >= 0 && b.bottom <= innerHeight)(e.getBoundingClientRect())"


def kernel(width):
    return (
        f"void at::native::vectorized_elementwise_kernel<{width}, at::native::AddFunctor<float>, "
        f"at::detail::Array<char*, 3> >({'at::native::AddFunctor<float>, ' * 60}int)"
    )


@pytest.fixture
def on_gpu(tmp_path):
    write_gpu_step(
        tmp_path / "torch.json",
        "aten::add",
        [(kernel(width), 20 * width, 5 * width) for width in (2, 4)],
    )
    return tmp_path / "torch.json"


def test_show_calls_marks_only_the_function_itself(show, tmp_path):
    def work_of(rank, step):
        return {"log": 100 * rank, "write_log": 30, "Log": 10}

    page = show(write_job(tmp_path / "job.json", work_of))
    page.click("button", "Show calls")
    assert page.texts(".is-match") == ["log (train.py:1)"]
    assert page.texts(STATUS) == ["Matches take 1.00 s (70%) of rank 1."]
    page.type("input[type=search]", "log")
    assert len(page.texts(".is-match")) == 3


@pytest.mark.parametrize(
    ("label", "chart", "marks", "first"),
    [
        ("Show steps", "Heat map", ".blamed", "rank 1, step 4"),
        ("Show calls", "Flame graph", ".is-match", "tokenize (train.py:1)"),
    ],
)
def test_the_focus_follows_a_button_and_back_returns(show, straggler, label, chart, marks, first):
    page = show(straggler, height=400)
    page.each(f"[aria-label^='{label}']", "e.focus()")
    page.press("Enter")
    assert page.focused().startswith(chart) and tooltip_of(page)[0] == first
    page.go(-1)
    assert page.focused() == f"{label} of finding 1" and not page.texts(marks)
    assert page.each(":focus", IS_ON_SCREEN) == [True]
    page.go(1)
    assert page.focused().startswith(chart) and page.each(marks, IS_ON_SCREEN)[0]
    page.click("nav a", "Functions")
    page.click("button", "Back to finding 1")
    assert page.focused() == f"{label} of finding 1" and not page.texts(marks)


def test_the_buttons_work_in_a_notebooks_sandboxed_frame(_browser, straggler, tmp_path):
    report.main([str(straggler), "--html", str(page := tmp_path / "report.html")])
    markup = page.read_text().replace("<head>", '<head><base href="about:srcdoc">', 1)
    # The frame cannot be read from outside, and its policy lets no other script run in it.
    markup = (
        markup.replace("Content-Security-Policy", "unused")
        + """<script>
        document.querySelector(".findings button").click();
        parent.postMessage(document.querySelectorAll(".blamed").length, "*")</script>"""
    )
    listen = "marked = new Promise((resolve) => (onmessage = (event) => resolve(event.data)))"
    frame = f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(markup)}"></iframe>'
    page.write_text(f'<meta charset="utf-8"><script>{listen}</script>{frame}')
    _browser.open(page)
    assert _browser.evaluate("marked") == 2


def test_every_column_is_on_a_phones_screen(show, tmp_path):
    paths = simulate(tmp_path / "job", Layout(pipeline=2, microbatches=2, layers=1, steps=3)).paths
    page = show(*paths, width=375)
    assert {"Steps", "Collectives", "Kernels", "GPU time"} <= set(page.texts("h2"))
    fits = "e.getBoundingClientRect().right <= 375 && e.scrollWidth <= e.clientWidth"
    assert not any(page.each("th, td, .table", f"!({fits}) && e.textContent"))


def test_kernels_are_told_apart_and_open_to_their_full_names(show, on_gpu):
    page = show(on_gpu, width=375)
    short = "vectorized_elementwise_kernel<AddFunctor, float>"
    assert page.each("#kernels td.name", "e.innerText") == [f"{short} [4]", f"{short} [2]"]
    page.each("#kernels tr:first-child summary", "e.focus()")
    page.press("Enter")
    page.click("#kernels th button", "Kernel")
    assert page.each("#kernels p:has(code)", "e.checkVisibility() && e.innerText") == [
        False,
        kernel(4),
    ]


def test_it_says_whose_time_a_figure_is(show, on_gpu, straggler):
    page = show(on_gpu)
    for section, whose in (("flame-graph", "host"), ("operators", "host"), ("kernels", "GPU")):
        assert page.texts(f"#{section} > .note")[0].startswith(f"The {whose}'s time")
    for section in ("steps", "step-breakdown"):
        assert "differs from the host's time" in page.texts(f"#{section} > .note")[0]
    assert page.texts("th").count("Other") == 1
    page.hover(FRAMES, "aten::add")
    assert list(tooltip_of(page)[1])[:2] == ["total on the host", "in a mean step"]
    assert "GPU" not in show(straggler).texts("main")[0]


def test_a_search_counts_what_the_zoom_shows(show, tmp_path):
    work = {"train log": 10, "train fit": 30, "train log_more": 0.02, "load log": 60}
    page = show(write_job(tmp_path / "job.json", lambda *_: work, ranks=1))
    page.click(FRAMES, "train")
    page.type("input[type=search]", "log")
    assert page.texts(STATUS) == [
        "Matches take 100 ms (25%) of train (train.py:1). Of that, 200 µs is too narrow to draw. "
        "Another 600 ms is outside this zoom."
    ]
    page.click(FRAMES, "fit")
    assert page.texts(STATUS) == ["Nothing matches in this zoom. Matches take 700 ms outside it."]
    page.type("input[type=search]", "train (")
    assert page.texts(STATUS)[0].startswith("Matches take 300 ms (100%) of fit (train.py:1). A")
    page.click("button", "Reset zoom")
    assert page.focused().startswith("Flame graph")


def test_the_zoom_outlasts_folding_idle_threads_and_a_change_of_rank(show, tmp_path):
    work = {"train module step forward": 30, "train module forward": 18, "load": 50}
    page = show(write_job(tmp_path / "job.json", lambda *_: work))
    page.click(FRAMES, "SGD.step")
    zoomed = frames_of(page)
    page.click("label", "Fold libraries")
    assert frames_of(page)["Module._call_impl"] == 100 and "load" not in frames_of(page)
    page.type("input[type=search]", "SGD")
    assert page.texts(STATUS) == ["The matches are in folded libraries."]
    for label in ("Fold libraries", "Idle threads"):
        page.click("label", label)
        assert frames_of(page) == zoomed
    page.choose("#flame-graph select", "rank 1")
    assert frames_of(page)["SGD.step"] == 100


def test_labels_follow_the_windows_width(show, tmp_path):
    page = show(write_job(tmp_path / "job.json", lambda *_: {"wide": 95, "slim": 5}, 1), width=375)
    for width, has_label in ((375, False), (1280, True), (375, False)):
        page.resize(width)
        assert ("slim (train.py:1)" in page.each(FRAMES, "e.innerText")) == has_label


def test_more_rows_go_on_from_where_the_list_stopped(show, tmp_path):
    work = {f"f{index}": 1 + index for index in range(90)}
    page = show(write_job(tmp_path / "job.json", lambda *_: work, 1, 3))
    page.click("#functions .foot button")
    assert len(rows_of(page, "functions")) > 90
    assert page.each("#functions tbody tr", IS_ON_SCREEN)[9]
    assert page.texts("tr:focus .name") == ["f79 (train.py:1)"]


def test_a_marked_row_has_a_label(show, tmp_path):
    def work_of(rank, step):
        return {"work": 50, "dawdle": 100 * (rank in (13, 14, 22))}

    page = show(write_job(tmp_path / "job.json", work_of, ranks=40, steps=4))
    page.click("button", "Show steps")
    assert page.texts(".row-label b") == ["rank 13–14", "rank 22"]  # noqa: RUF001
    assert page.texts(".way-back p") == ["Finding 1 is about ranks 13-14, 22, in steps 1-3."]
    tops = page.each(".heat-map .row-label", "e.textContent && e.getBoundingClientRect().top")
    tops = list(filter(None, tops))[:-1]
    assert min(b - a for a, b in itertools.pairwise(tops)) >= 13


def test_a_marked_frame_has_a_label(show, tmp_path):
    def work_of(rank, step):
        return {"work": 500, "load dawdle": 100 * rank, "load read": 50}

    page = show(write_job(tmp_path / "job.json", work_of), width=375)
    page.click("button", "Show calls")
    assert page.each(".is-match", "e.innerText") == ["dawdle (train.py:1)"]
    assert frames_of(page)["load"] == 100
