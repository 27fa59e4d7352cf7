"""The time added to a call when eight threads share the work, beside one, with its quartiles."""

import functools
import sys
import threading
import time

import tools
from fib import fib
from figures import quartiles, ratios

_THREADS, _N, _CALLS = 8, 23, 92_735


def _work(repeats, cpu_times):
    start = time.thread_time_ns()
    for _ in range(repeats):
        fib(_N)
    cpu_times.append(time.thread_time_ns() - start)


def _run(count):
    """The threads' CPU time, and the wall time, for each call."""
    cpu_times = []
    work = functools.partial(_work, _THREADS // count, cpu_times)
    threads = [threading.Thread(target=work) for _ in range(count)]
    fib(_N)
    start = time.perf_counter_ns()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [ns / _THREADS / _CALLS for ns in (sum(cpu_times), time.perf_counter_ns() - start)]


def _added_ns(tool, count):
    untraced = _run(count)
    tool.start()
    traced = _run(count)
    tool.stop()
    return [own - plain for own, plain in zip(traced, untraced, strict=True)]


def rows(folder, rounds):
    build = "with the GIL" if getattr(sys, "_is_gil_enabled", lambda: True)() else "free-threaded"
    table = []
    for tool in (
        kind(folder, False) for kind in (tools.Distprof, tools.BareStamp, tools.EmptyCallback)
    ):
        pairs = [(_added_ns(tool, 1), _added_ns(tool, _THREADS)) for _ in range(rounds)]
        if (calls := tool.recorded_calls()) is not None and calls < (_THREADS + 1) * _CALLS:
            raise SystemExit(f"{tool.name} recorded only {calls:,} calls")
        for index, clock in enumerate(("CPU", "wall")):
            one, eight = ([pair[side][index] for pair in pairs] for side in (0, 1))
            table.append(
                {
                    "build": build,
                    "tool": tool.name,
                    "clock": clock,
                    "one thread, ns": quartiles(one, 1),
                    "eight threads, ns": quartiles(eight, 1),
                    "eight of one": quartiles(ratios(eight, one), 2),
                }
            )
    return table
