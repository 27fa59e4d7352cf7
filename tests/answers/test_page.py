"""The page of distprof report --html, in a real browser."""

import re

import pytest

from distprof.cli import report
from distprof.common import layout
from support.layouts import Delay, Layout, simulate
from support.pages import CELLS, FRAMES, MARKS, STEP, frames_of, rows_of, tooltip_of, write_gpu_step
from support.pages import _browser as _browser
from support.pages import show as show
from support.pages import straggler as straggler
from support.reports import read_report
from support.simulated_job import write_job

pytestmark = MARKS


def test_it_opens_with_the_findings_and_leads_to_their_evidence(show, straggler):
    page = show(straggler)
    (finding,) = read_report([straggler])["findings"]
    assert page.texts("h2")[:4] == ["Findings", "Ranks by step", "Step breakdown", "Flame graph"]
    assert page.texts(".findings p")[0] == finding["message"]
    assert page.texts(".advice")[0].startswith("Try ")
    assert page.texts(".cost > :not(.meter)") == ["400 ms", "26%"]
    page.click("button", "Show steps")
    marked = page.each(CELLS, "e.classList.contains('blamed')")
    assert [divmod(index, 10) for index, is_on in enumerate(marked) if is_on] == [(1, 3), (1, 6)]
    page.choose("#flame-graph select", "rank 2")
    page.click("button", "Show calls")
    assert page.texts(FRAMES)[0] == "rank 1"
    assert page.texts(".is-match") == ["tokenize (train.py:1)"]
    assert page.texts("#flame-graph [role=status]") == ["Matches take 400 ms (26%) of rank 1."]


def test_the_heat_map_has_every_step_and_is_hot_only_where_a_rank_was_slow(show, straggler):
    page = show(straggler)
    slow = [rank == 1 and step in (4, 7) for rank in range(3) for step in range(1, 11)]
    assert page.texts(CELLS) == ["310 ms" if is_slow else "110 ms" for is_slow in slow]
    assert page.each(CELLS, "e.classList[1]") == [f"heat-{8 * is_slow}" for is_slow in slow]
    page.hover(CELLS, "310 ms")
    title, figures = tooltip_of(page)
    assert (title, figures["data"], figures["step length"]) == (
        "rank 1, step 4",
        "210 ms",
        "312 ms",
    )
    page.choose("#ranks-by-step select", "communication")
    assert page.texts(CELLS)[3::10] == ["202 ms", "2.0 ms", "202 ms"]


def test_the_breakdown_is_drawn_to_scale(show, straggler):
    page = show(straggler)
    page.choose("#step-breakdown select", "rank 1")
    assert page.texts(".step-bars .row-label span") == ["400 ms", "200 ms", "0"]
    fourth = ".step-bars .steady .mark:nth-child(4) i"
    heights = page.each(fourth, "[e.className, e.getBoundingClientRect().height]")
    (full,) = page.each(".step-bars .steady:has(.mark)", "e.clientHeight")
    assert {part: 400 * height / full for part, height in heights} == pytest.approx(
        {"data": 210, "forward": 30, "backward": 50, "optimizer": 20, "other": 0}
        | {"communication": 2},
        abs=2,
    )


def test_only_a_rare_spike_is_shrunk_to_fit(show, tmp_path):
    def work_of(rank, step):
        return {"work": 5000 if step == 7 else 900 if step % 4 == 0 else 100}

    page = show(write_job(tmp_path / "job.json", work_of, ranks=1, steps=21))
    assert len(page.texts(".too-tall")) == 1
    page.hover(".too-tall")
    assert tooltip_of(page)[0] == "step 7"


def test_the_tables_have_the_figures_of_the_terminal_and_sort(show, straggler, capfd, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    page = show(straggler)
    terminal = [re.split(r" {2,}", line.strip()) for line in capfd.readouterr().out.splitlines()]
    steps = rows_of(page, "steps")
    assert steps[0] == [
        *("rank 1", "152 ms", "50 ms", "30 ms", "50 ms", "20 ms", "2.0 ms", "0", "312 ms")
    ]
    assert [row[0] for row in steps] == ["rank 1", "rank 0", "rank 2", "all ranks"]
    assert steps[-1][1:7] in [row[:6] for row in terminal]
    names = [row[-1] for row in terminal if len(row) > 3 and row[0][0].isdigit()]
    assert len(names) >= 19 and set(names) <= set(page.texts("td.text"))
    assert rows_of(page, "collectives") == [
        ["11", "289 ms", "267 ms", "22 ms", "11 MB", "500 MB/s", "all_reduce in group 0"]
    ]
    for is_descending in (True, False):
        page.click("#functions th button", "Calls")
        calls = [int(row[2]) for row in rows_of(page, "functions")]
        assert calls == sorted(calls, reverse=is_descending) and calls[0] != calls[-1]


def test_the_flame_graph_zooms_and_folds(show, tmp_path):
    work = {"train module step forward": 30, "train module forward": 18, "load": 50}
    page = show(write_job(tmp_path / "job.json", lambda rank, step: work, ranks=1))
    assert [frames_of(page)[name] for name in ("load", "train", "SGD.step")] == [50, 48, 30]
    page.click(FRAMES, "train")
    assert frames_of(page)["SGD.step"] == 62.5 and "load" not in frames_of(page)
    page.click("button", "Reset zoom")
    assert "load" in frames_of(page)
    page.click("label", "Fold libraries")
    assert frames_of(page)["forward"] == 48 and "SGD.step" not in frames_of(page)
    page.type("input[type=search]", "absent")
    assert page.texts("#flame-graph [role=status]") == ["Nothing matches."]


def test_the_charts_work_by_keyboard(show, straggler):
    page = show(straggler)
    page.each("#ranks-by-step select", "e.focus()")
    page.press("Tab", "ArrowDown", "ArrowRight", "ArrowRight")
    assert tooltip_of(page)[0] == "rank 1, step 2"
    page.each(".flame", "e.focus()")
    page.press("ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp", "Enter")
    assert frames_of(page)["train"] == 100
    page.press("Escape")
    assert frames_of(page)["train"] < 100


def test_names_stay_text(show, tmp_path):
    names = ["</script><script>alert(1)</script>", "<!--<script>", "<img/src=x/onerror=alert(1)>"]
    names += ["&amp;{script}${x}'\"", "__proto__", "\u202e\0", "名" * 5000]
    calls = " ".join(reversed(names))
    trace = write_job(tmp_path / "<i>.json", lambda rank, step: STEP | {calls: 200 * rank})
    page = show(trace)
    page.click("#functions .foot button")
    expected = {f"{name} (train.py:1)" for name in (*names[:5], r"\u202e\x00")}
    for selector in (FRAMES, "#functions td.text"):
        assert expected | {"名" * 1000 + "…"} <= set(page.texts(selector))
    page.hover(FRAMES, "<img")
    assert tooltip_of(page)[0] == f"{names[2]} (train.py:1)"
    assert page.texts(".findings code") == [f"{names[0]} (train.py:1)"]
    assert page.texts("h1 span") == ["<i>.json"]
    assert page.each("script, img", "e.tagName") == ["SCRIPT", "SCRIPT"]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_policy_refuses_requests_and_markup(_browser, straggler, tmp_path):
    (tmp_path / "picture.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
    report.main([str(straggler), "--html", str(tmp_path / "report.html")])
    _browser.open(tmp_path / "report.html")
    load = """new Promise((resolve) => {
        addEventListener("securitypolicyviolation", (event) => resolve(event.effectiveDirective));
        Object.assign(new Image(), {onload: () => resolve("loaded"), src: "picture.svg"});
    })"""
    assert _browser.evaluate(load) == "img-src"
    markup = "try { document.body.innerHTML = '<b>' } catch (error) { error.name }"
    assert _browser.evaluate(markup) == "TypeError"


def test_it_fits_a_phone_and_follows_the_dark_scheme(show, straggler):
    page = show(straggler, width=360, scheme="dark")
    page.hover(CELLS, "310 ms")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    ink, paper = (
        sum(map(int, re.findall(r"\d+", page.evaluate(f"getComputedStyle(document.body).{key}"))))
        for key in ("color", "backgroundColor")
    )
    assert ink > 600 and paper < 100


def test_one_slow_rank_of_many_can_be_found(show, tmp_path):
    def work_of(rank, step):
        return {"work": 50, "dawdle": 100 * (rank == 113)}

    page = show(write_job(tmp_path / "job.json", work_of, ranks=130, steps=4))
    assert len(page.texts(CELLS)) == 44 * 3 and len(page.texts(f"{CELLS}.heat-8")) == 3
    page.hover(f"{CELLS}.heat-8")
    assert tooltip_of(page)[0] == "rank 111–113, step 1"  # noqa: RUF001
    assert page.texts(".tooltip p")[0].endswith(": rank 113, step 1")
    assert page.texts(".rank-bars .row-label")[0] == rows_of(page, "steps")[0][0] == "rank 113"
    graphs = page.texts("#flame-graph option")
    assert (len(graphs), graphs[0]) == (8, "rank 113")


def test_one_slow_step_of_many_can_be_found(show, tmp_path):
    def work_of(rank, step):
        return {"work": 50, "dawdle": 100 * (step == 777)}

    page = show(write_job(tmp_path / "job.json", work_of, ranks=1, steps=1001))
    assert page.each(CELLS, "e.classList[1]") == ["heat-0"] * 155 + ["heat-8"] + ["heat-0"] * 44
    page.hover(f"{CELLS}.heat-8")
    assert page.texts(".tooltip p")[0].endswith("step 777")
    page.hover(".step-bars .steady .mark:nth-child(156)")
    title, figures = tooltip_of(page)
    assert title.startswith("step 777, the slowest of steps 776")
    assert figures["step length"] == "152 ms"


def test_a_recording_without_steps_shows_its_own_waits_and_not_an_idle_threads(show, workspace):
    workspace.traced(
        """
        import threading
        done = threading.Event()
        def park(): done.wait()
        def await_input(): threading.Event().wait(0.1)
        threading.Thread(target=park).start()
        await_input(), done.set()
        """
    )
    page = show(workspace / "trace.distprof")
    assert "No steps were recorded" in page.texts("#steps")[0]
    assert "await_input" in frames_of(page) and "park" not in frames_of(page)
    page.click("label", "Idle threads")
    assert "park" in frames_of(page)


def test_a_recording_without_calls_has_its_steps(show, workspace):
    source = "import distprof\nfor _ in range(9): distprof.step()"
    workspace.distprof("--mode", "standby", workspace.write("program.py", source))
    page = show(workspace / "trace.distprof")
    assert len(page.texts(".heat-map .mark")) == 9 + 1  # And the mean.
    assert "No calls were recorded" in page.texts("#flame-graph")[0]


def test_a_trace_from_torch_has_its_operators_and_gpu(show, tmp_path):
    write_gpu_step(
        tmp_path / "torch.json", "aten::mm", [("gemm<float>", start, 10) for start in (10, 80)]
    )
    page = show(tmp_path / "torch.json")
    assert page.texts(CELLS) == ["100 ms"] and "aten::mm" in frames_of(page)
    assert rows_of(page, "operators") == [["80 ms", "80 ms", "1", "aten::mm"]]
    assert rows_of(page, "kernels") == [["20 ms", "20 ms", "2", "gemm<float>"]]
    assert rows_of(page, "gpu-time")[0][:4] == ["rank 0", "2", "75.00%", "25.00%"]
    assert rows_of(page, "gpu-gaps")[0][0] == "60 ms"


def test_an_input_that_was_left_out_is_named(show, straggler, tmp_path):
    (tmp_path / "broken.distprof").mkdir()
    (tmp_path / f"broken.distprof/host{layout.CALLS_SUFFIX}").write_text("damaged")
    page = show(straggler, tmp_path / "broken.distprof")
    assert "broken.distprof" in page.texts(".warning")[0]


def test_a_pipelines_step_is_drawn_by_stage_under_what_bounds_the_job(show, tmp_path):
    layout = Layout(pipeline=3, microbatches=4, layers=1, steps=3)
    paths = simulate(tmp_path / "job", layout, Delay(2, "head", 12_000, is_kernel=True)).paths
    page = show(*paths)
    assert page.texts(".bound") == [read_report(paths)["bound"]["message"]]
    assert page.texts("#pipeline .row-label") == ["stage 0", "stage 1", "stage 2"]
    idle = "[...e.querySelectorAll('.communication')].reduce((sum, i) => sum + i.offsetWidth, 0)"
    first, middle, last = page.each("#pipeline .stack", idle)
    assert min(first, middle) > 2 * last > 0
    page.hover("#pipeline .mark", "stage 2")
    assert tooltip_of(page)[0] == "stage 2: rank 2"


def test_memory_has_its_finding_and_its_graph(show, workspace):
    source = """
        import distprof, time
        def remember(): return b"x" * 4_000_000
        kept = [(remember(), time.sleep(0.03), distprof.step()) for _ in range(40)]
    """
    workspace.traced(source)
    page = show(workspace / "trace.distprof")
    assert "made in remember (program.py:2)" in page.texts(".findings p")[-1]
    assert page.texts(".cost > :not(.meter)")[-2:] == ["4.0 MB", "a step"]
    heights = page.each(".memory-graph polyline", "[...e.points].map((point) => point.y)")[0]
    assert heights[0] > 0.7 and min(heights) == 0
    assert page.texts("#memory .legend .key") == ["program.py"]
    page.click("button", "Show memory")
    assert page.focused().startswith("Resident on hosts")
