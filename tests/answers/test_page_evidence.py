"""The page shows each kind of finding with its advice, and leads to its row in a table."""

from dataclasses import replace
from pathlib import Path

import pytest

from distprof.analysis.profile.classify import Stage, State
from distprof.analysis.profile.job import Job
from distprof.analysis.speed.figures import Times, Total
from distprof.analysis.speed.findings import InFunction, OnDevice
from distprof.analysis.speed.latency_figures import Example, Latency, Tail
from distprof.analysis.speed.layer_figures import HeavyLayer, Layer
from distprof.analysis.speed.report import report_of
from distprof.model import Function
from distprof.model.trace import Trace
from distprof.reporters.page.content import content_of
from distprof.reporters.page.document import document_of
from support.pages import MARKS, STEP, rows_of
from support.pages import _browser as _browser
from support.pages import show as show
from support.pages import straggler as straggler
from support.simulated_job import write_job

pytestmark = MARKS


@pytest.fixture
def show_changed(_browser, straggler, tmp_path):
    """Opens the straggler's page, with other evidence for its finding."""
    job = Job(Trace.read([straggler]), has_call_trees=True)
    report = report_of(job)

    def show(finding, kernels=(), **rows):
        findings = (replace(report.findings[0], **finding),)
        diagnosis = replace(report.diagnosis, findings=findings, **rows)
        content = content_of(job, replace(report, diagnosis=diagnosis, kernels=kernels), "", [])
        (tmp_path / "report.html").write_text(document_of(content))
        _browser.open(tmp_path / "report.html", width=375)
        return _browser

    yield show
    assert _browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert _browser.each("script, img", "e.tagName") == ["SCRIPT", "SCRIPT"]
    assert _browser.problems() == []


def test_a_layer_opens_to_its_operators_and_shapes(show_changed):
    shapes = (("aten::linear [8, 64] [50257, 64]", 0.04),)
    head = Layer("<img>", "Linear", 0.02, 0.03, 0.05, shapes, (("aten::linear", 0.05),))
    blocks = [Layer(f"h.{number}", "Block", 0.001, 0.002, 0.003) for number in range(4)]
    finding = {
        "evidence": HeavyLayer(head, 0.062, 0.003, 4, is_leaf=True, is_output=True),
        "cause": InFunction("compute", None, State.RUNNING),
    }
    page = show_changed(finding, layers=(*blocks, head))
    assert page.texts(".findings button") == ["Show steps", "Show layer"]
    assert rows_of(page, "layers")[1] == ["12 ms", "4.0 ms", "8.0 ms", "h.* (4 of Block)"]
    page.click("button", "Show layer")
    assert page.each("tr:focus :is(summary, p)", "e.innerText") == [
        *("<img> (Linear)", "50 ms in aten::linear", "  40 ms with [8, 64] [50257, 64]")
    ]


def test_a_tail_has_its_percentiles_and_a_command_that_one_click_selects(show_changed):
    slow = Latency("<img>", "span", 300, 0.03, 0.18, 0.19, "span")
    others = [Latency(f"f{number}", "handler", 9, 1, 2, 3) for number in range(12)]
    example = Example((Path("/long" * 30),), 10**9, 2 * 10**9)
    tail = Tail(slow, 3, 18e7, 15e7, "only", (1, 0), example, is_replayed=False)
    page = show_changed({"evidence": tail, "steps": ()}, latencies=(*others, slow))
    assert page.texts(".findings button") == ["Show calls", "Show percentiles"]
    assert page.texts(".advice")[0].startswith("Try ")
    page.click(".findings pre code")
    assert page.evaluate("String(getSelection())").startswith(f"distprof export {'/long' * 30} --")
    page.click("button", "Show percentiles")
    assert page.texts("tr:focus td") == ["300", "30 ms", "180 ms", "190 ms", "<img> (span)"]


def test_a_kernel_leads_to_its_row_and_to_the_function_that_launched_it(show_changed):
    name, times = "void at::native::slow_kernel<4>(float*)", Times(1, 1, 1, 0)
    launcher = Function("python", "tokenize", "train.py", "train.py", 1)
    cause = OnDevice("compute", Stage.FORWARD, launcher, Function("kernel", name))
    page = show_changed({"cause": cause}, kernels=(Total(name, times, times),))
    page.click("button", "Show calls")
    assert page.texts(".is-match") == [launcher.label]
    page.click("button", "Show kernel")
    assert page.each("tr:focus :is(summary, p)", "e.innerText") == ["slow_kernel<4>", name]


def test_steps_that_grow_are_marked_like_any_others(show, tmp_path):
    def work_of(rank, step):
        return STEP | {"update": 10 + 200 * (step >= 15)}

    page = show(write_job(tmp_path / "job.json", work_of, steps=30))
    page.click("button", "Show steps")
    assert page.texts(".way-back p") == ["Finding 1 is about ranks 0-1, in steps 15-29."]
    page.click("button", "Show calls")
    assert page.texts(".is-match") == ["update (train.py:1)"]
