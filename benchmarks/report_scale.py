"""How `distprof report` grows with the ranks, each of which makes over 100,000 calls."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import threading
import time

from large_job import record, sync_metrics

import distprof

_SIZES, _CULPRIT = (256, 1024), 113
_STEPS, _CALLS_PER_STEP = 10, 10_000
_START_SECONDS, _STEP_SECONDS, _DELAY_SECONDS = 0.3, 0.05, 0.03


def _layer():
    pass


def dawdle():
    time.sleep(_DELAY_SECONDS)


def _train(rank, groups, start):
    """The hosts run at different times, so each follows the same timetable."""
    for step in range(_STEPS):
        for _ in range(_CALLS_PER_STEP):
            _layer()
        if rank == _CULPRIT:
            dawdle()
        collective = sync_metrics(groups[0])
        # Blocked, as in a real collective. A sleep would pass for other work.
        threading.Event().wait(start + _START_SECONDS + step * _STEP_SECONDS - time.monotonic())
        groups[0].enqueued(collective, None, False)
        distprof.step()
    time.sleep(0.02)


def _report(recording):
    """Its seconds, its peak memory in MB, and the calls that it counted."""
    start = time.perf_counter()
    command = sys.executable, "-m", "distprof", "report", recording, "--json"
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    seconds, report = time.perf_counter() - start, json.loads(output)
    first = report["findings"][0]
    if first["rank"] != _CULPRIT or not first["function"].startswith("dawdle"):
        raise SystemExit(f"the first finding is wrong: {first['message']}")
    calls = sum(function["calls"] for function in report["functions"])
    if calls < report["ranks"] * _STEPS * _CALLS_PER_STEP:
        raise SystemExit(f"only {calls:,} calls were counted")
    return seconds, usage.ru_maxrss / 1024, calls


def rows(path, rounds):
    table = []
    for ranks in _SIZES:
        recording = record(path / f"{ranks}.json", ranks, _train)
        times, peaks, calls = zip(*(_report(recording) for _ in range(rounds)), strict=True)
        shutil.rmtree(recording)
        table.append(
            {
                "ranks": f"{ranks:,}",
                "calls": f"{calls[0]:,}",
                "median seconds": f"{statistics.median(times):.1f}",
                "peak MB": f"{max(peaks):.0f}",
            }
        )
    return table
