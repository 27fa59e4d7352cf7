"""TraceML's verdict on each job of the `causes` benchmark, and what each tool adds to a step."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from figures import quartiles, ratios

_ROOT = Path(__file__).parents[1]
_RUNNER = _ROOT / "benchmarks/slow_job_runner.py"
_LOOPBACK = _ROOT / "tests/support/loopback_only"
_STEPS = "61"  # TraceML wants 50 for a firm verdict.
_TRACEML = "-c", "from traceml_ai.launcher.cli import main; main()", "run", _RUNNER
_TORCHRUN = "-m", "torch.distributed.run", "--master-addr=127.0.0.1"


def _run(path, tool, name, ranks):
    """Returns the folder that it ran in."""
    folder, size = Path(tempfile.mkdtemp(dir=path)), f"--nproc-per-node={ranks}"
    command = *_TORCHRUN, size, _RUNNER, name
    if tool == "TraceML":
        command = *_TRACEML, size, "--run-name=job", "--args", name, "traceml"
    elif tool != "untraced":
        command = "-m", "distprof", "run", f"--mode={tool}", "--", sys.executable, *command
    subprocess.run(
        [_LOOPBACK, sys.executable, *command],
        cwd=folder,
        env=os.environ | {"STEPS": _STEPS},
        check=True,
        capture_output=True,
    )
    return folder


def _verdicts(path):
    sys.path.insert(0, str(_ROOT / "tests/cases/jobs"))
    from slow_jobs import JOBS, NAMES

    for name in NAMES:
        summary = _run(path, "TraceML", name, JOBS[name].ranks) / "logs/job/final_summary.json"
        verdict = json.loads(summary.read_text())["primary_diagnosis"]
        yield {"job": name, "TraceML's verdict": f"{verdict['status']} ({verdict['severity']})"}


def _costs(path, rounds):
    """Each needs a launcher of its own, so the rounds alternate between processes."""
    steps = {tool: [] for tool in ("untraced", "TraceML", "light", "full")}
    for _ in range(rounds):
        for tool, own in steps.items():
            own.append(float((_run(path, tool, "HealthyAndLong", 1) / "step-0").read_text()))
    for tool, own in steps.items():
        yield {
            "job": f"HealthyAndLong, {tool}",
            "a step, ms": quartiles((each * 1e3 for each in own), 2),
            "of untraced": quartiles(ratios(own, steps["untraced"]), 2),
        }


def rows(path, rounds):
    return [*_verdicts(path), *_costs(path, rounds)]
