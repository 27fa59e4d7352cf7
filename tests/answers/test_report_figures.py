"""Each figure of a report covers what it says, and no more."""

import itertools
import json
import sys

import numpy as np
import pytest

from distprof.analysis.profile.job import Job
from distprof.analysis.speed import call_trees, torch_coverage
from distprof.analysis.speed.changes import compare
from distprof.analysis.speed.run_costs import Run
from distprof.cli.report import analyse
from distprof.model.trace import Trace
from distprof.readers.generated_code import is_generated
from distprof.reporters.report.text import report_lines
from distprof.reporters.wording import duration
from support.reports import read_report
from support.simulated_job import write_job


@pytest.fixture
def report_of(tmp_path):
    return lambda work_of, **options: read_report(
        [write_job(tmp_path / "a.json", work_of, **options)]
    )


def entry(entries, name):
    return next(each for each in entries if each["name"].startswith(name))


@pytest.mark.parametrize("library", ["monitor", "info", "save"])
def test_a_wait_is_idle_in_whichever_library(report_of, library):
    report = report_of(lambda *_: {f"{library} wait": 50, f"{library} wait callback": 5})
    assert entry(report["functions"], "Event.wait")["steady_idle_seconds"] == pytest.approx(1)
    assert entry(report["functions"], "callback")["steady_idle_seconds"] == 0


def test_the_flame_graph_keeps_only_the_waits_that_hold_up_training(tmp_path):
    path = write_job(tmp_path / "a.json", lambda *_: {"main save wait": 50}, ranks=1)
    trace = json.loads(path.read_text())
    for name in ("TMonitor.run (tqdm/_monitor.py:62)", "Condition.wait (threading.py:323)"):
        event = {"ph": "X", "cat": "python", "name": name, "pid": 100, "tid": 7}
        trace["traceEvents"].append(event | {"ts": 0, "dur": 500_000})
    path.write_text(json.dumps(trace))
    timeline = Trace.read([path])
    job = Job(timeline, has_call_trees=True)
    frames = call_trees.frames_of(job, job.leaders[0])
    busy = {f.name.split()[0]: f.busy_ns for f in frames if f.kind != "group"}
    assert (busy["Condition.wait"], busy["Event.wait"]) == (0, 500 * 10**6)


def test_operators_are_averaged_over_the_steps_and_ranks_that_have_them(tmp_path):
    numbers = itertools.count()

    def report_of(work_of):
        return Run(*analyse([write_job(tmp_path / f"{next(numbers)}.json", work_of)])[:2])

    full = report_of(lambda *_: {"work aten::mm": 20})
    for has_events, steps in (
        (lambda rank, step: step in (3, 4), 2),
        (lambda rank, step: step in (3, 4) and rank, 1),
    ):
        part = report_of(lambda *at, has=has_events: {"work" + " aten::mm" * has(*at): 20})
        assert compare(part, full).changes == ()
        title = f"Operators by self time in the {steps} of 10 steady steps that have torch's events"
        assert title in report_lines(part.report)
    assert "Operators by self time in steady steps" in report_lines(full.report)
    answer = compare(report_of(lambda *_: {"work": 20}), full)
    assert (answer.changes, answer.not_compared) == ((), ("operator",))


def test_a_partly_recorded_step_counts_as_a_fraction():
    counts = np.zeros(11, np.int64)
    counts[::2] = 0, 25, 100, 100, 50, 0
    assert torch_coverage._steps_in(counts) == 2.75


@pytest.mark.parametrize(("last_ms", "share"), [(None, 0.5), (0, 0.25)])
def test_an_unknown_core_wait_is_not_zero(report_of, last_ms, share):
    report = report_of(
        lambda *_: {"work": 98}, steps=3, core_wait_of=lambda _, step: 50 if step < 2 else last_ms
    )
    assert report["steady_core_wait_seconds"] / report["steady_seconds"] == pytest.approx(share)


GENERATING = """
import collections, dataclasses, distprof
Point = dataclasses.make_dataclass("Point", ["x"])
def work(): Point(sum(range(100_000)))
for _ in range(4): work(), distprof.step()
"""


@pytest.mark.parametrize(
    ("arguments", "file"),
    [(["a.py"], "a.py"), (["-uc", GENERATING], "<string>"), (["-"], "<stdin>")],
)
def test_generated_code_is_not_the_programs_own(workspace, arguments, file):
    workspace.write("a.py", GENERATING)
    workspace.distprof("run", "--", sys.executable, *arguments, input=GENERATING)
    assert json.loads((workspace / "trace.json").read_text())["distprof"]["own_files"] == [file]
    for path in ("trace.distprof", "trace.json"):
        report = read_report([workspace / path])
        assert {each["name"].split()[0] for each in report["own_functions"]} == {"<module>", "work"}
        # The module began before the steady steps.
        assert all(e["steady_calls"] for e in report["functions"] if e["steady_total_seconds"])


def test_cells_are_own_and_other_made_up_files_are_not():
    for file in ("<ipython-input-3-ab12>", "<python-input-0>", "/tmp/ipykernel_1/2.py"):
        assert not is_generated("f", file, "", False)
    for file in ("<shim>", "<_remote_module_non_scriptable>.py", "<eval_with_key>.0"):
        assert is_generated("f", file, "", True)


def test_short_times_have_the_units_of_the_page():
    texts = [duration(time_ns) for time_ns in (0, 2, 400, 6400, 999_900, 15e6, 999.9e6)]
    assert texts == ["0", "0", "0.4 µs", "6.4 µs", "1.0 ms", "15 ms", "1.0 s"]
