"""Settings and habits of the host that slow every rank, in real jobs."""

import json
import sys

import pytest

from support.places import CASES
from support.reports import read_report

pytestmark = [pytest.mark.torch, pytest.mark.monitoring]

# Their costs are sleeps, or many times the rest of a step, so no load on the machine hides them.
PLAIN = ["AnomalyMode", "WorkersThatRestart", "NoWorkers", "LoopOfTinyOperators", "LoopOfIndexing"]
OTHERS = ["FindUnusedParameters", "AllReduceInEveryPass", "GraphBreaks", "TooManyThreads"]


@pytest.mark.parametrize("names", [PLAIN, pytest.param(OTHERS, marks=pytest.mark.slow)])
def test_each_is_found_until_its_advice_is_taken(workspace, names):
    workspace.run(sys.executable, CASES / "jobs/slow_jobs.py", *names, env={"STEPS": "13"})
    for name in names:
        truth = json.loads((workspace / name / "truth.json").read_text())

        def told(path, name=name):
            findings = read_report([workspace / name / path])["findings"]
            return [each for each in findings if each["kind"] in ("setting", "host")]

        (found,), (exported,) = told("trace.distprof"), told("trace.json")
        assert (found["kind"], found.get("setting")) == (truth["kind"], truth["setting"])
        assert found["ranks"] == [0, 1] and found["advice"].startswith("Try ")
        assert not truth["function"] or found["function"].startswith(f"{truth['function']} (")
        assert exported["lost_seconds"] == pytest.approx(found["lost_seconds"], rel=0.05)
        assert told("before.distprof") == []
