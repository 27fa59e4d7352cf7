"""Times one workload untraced and under each tool, in interleaved rounds in one process."""

import gc
import random
import time
from dataclasses import dataclass, field

from tools import count_python_calls

_LEAST_RECORDED_SHARE = 0.99  # A workload's calls may vary a little from run to run.


@dataclass
class Timings:
    python_calls: int  # In one run.
    untraced: list[int] = field(default_factory=list)  # Nanoseconds.
    slowdowns: dict[str, list[float]] = field(default_factory=dict)  # For each round.
    recorded: dict[str, int | None] = field(default_factory=dict)  # Calls in one run.

    def added(self, name):
        """As a share of the untraced time."""
        return [slowdown - 1 for slowdown in self.slowdowns[name]]


def _time_ns(run):
    run()  # Lets the interpreter re-specialise after monitoring has changed.
    start = time.perf_counter_ns()
    run()
    return time.perf_counter_ns() - start


def _traced_ns(tool, run):
    tool.start()
    try:
        return _time_ns(run)
    finally:
        tool.stop()


def _require(name, recorded, expected):
    if recorded < _LEAST_RECORDED_SHARE * expected:
        raise SystemExit(f"{name} recorded {recorded:,} of {expected:,} calls")


def measure(run, tools, rounds):
    """The calls are counted in what the last round recorded."""
    run()
    timings = Timings(count_python_calls(run), slowdowns={tool.name: [] for tool in tools})
    gc.freeze()  # Or each collection would walk all of torch.
    shuffler = random.Random(0)  # The ranks of a job must agree on the order.
    for _ in range(rounds):
        for tool in shuffler.sample(tools, len(tools)):
            gc.collect()
            # A shared machine changes speed within a round, so each tool has its own pair.
            timings.untraced.append(_time_ns(run))
            timings.slowdowns[tool.name].append(_traced_ns(tool, run) / timings.untraced[-1])
    for tool in tools:
        calls = tool.recorded_calls()
        timings.recorded[tool.name] = calls = calls and calls // 2
        if calls is not None and not tool.may_drop:
            _require(
                tool.name,
                tool.python_calls // 2 if tool.python_calls else calls,
                timings.python_calls,
            )
    if timings.recorded.get("VizTracer") and "distprof" in timings.recorded:  # For the C calls.
        _require("distprof", timings.recorded["distprof"], timings.recorded["VizTracer"])
    return timings
