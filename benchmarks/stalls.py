"""Pauses of over 1 ms in a loop of calls, with the ring wrapping, by what the kernel says of them.

A thread that `blocked` slept in a page fault or on a lock. One that was `preempted` gave its core
to another thread, which may be distprof's. The rest lost the virtual core itself.
"""

import re
import resource
import time
from collections import Counter

from fib import fib

import distprof

_PAUSE_NS = 1_000_000
_N, _CALLS = 12, 465  # Some tens of microseconds.
_RING_CALLS = (256 << 20) // 12
_CAUSES = ("blocked", "page fault", "preempted", "other")


def _cause(before, after):
    if after.ru_nvcsw > before.ru_nvcsw:
        return "blocked"
    if after.ru_nivcsw > before.ru_nivcsw:
        return "preempted"
    has_faulted = after.ru_minflt + after.ru_majflt > before.ru_minflt + before.ru_majflt
    return "page fault" if has_faulted else "other"


def _watch(name, seconds):
    counts, longest_ns, laps = Counter(), 0, 0
    last_ns, last_usage = time.perf_counter_ns(), resource.getrusage(resource.RUSAGE_THREAD)
    earlier_usage, deadline_ns = last_usage, last_ns + seconds * 10**9
    while last_ns < deadline_ns:
        fib(_N)
        now_ns, usage = time.perf_counter_ns(), resource.getrusage(resource.RUSAGE_THREAD)
        if now_ns - last_ns > _PAUSE_NS:
            counts[_cause(earlier_usage, usage)] += 1  # The pause may lie between the two readings.
        longest_ns, laps = max(longest_ns, now_ns - last_ns), laps + 1
        last_ns, earlier_usage, last_usage = now_ns, last_usage, usage
    return {
        "run": name,
        "seconds": seconds,
        "ringfuls of calls": laps * _CALLS // _RING_CALLS,
        **{cause: counts[cause] for cause in _CAUSES},
        "longest, ms": round(longest_ns / 1e6, 1),
    }


def rows(folder, minutes):
    tracer = distprof.Tracer(folder / "stalls.json", max_events=1000, quiet=True)
    untraced = _watch("untraced", minutes * 60)
    tracer.start()
    traced = _watch("traced", minutes * 60)
    tracer.stop()
    if not re.search(rb'"overwritten_calls": ?[1-9]', tracer.save().read_bytes()):
        raise SystemExit("the ring did not wrap")
    for run in (untraced, traced):
        run["preempted, beyond untraced"] = max(run["preempted"] - untraced["preempted"], 0)
    return [untraced, traced]
