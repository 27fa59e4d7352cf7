"""Notes how many threads torch has for an operator, and how many cores there are for them."""

from __future__ import annotations

import os
import sys
import time

from distprof.capture import facts

_LEAST_SHARE_IN_OTHERS = 0.25  # Of the training thread's CPU time. Below it, the pool is idle.


class ThreadUse:
    def __init__(self) -> None:
        self._cpu_ns: tuple[int, int] | None = None
        self._noted = 1

    def note(self) -> None:
        """On the training thread, now and then."""
        count = getattr(sys.modules.get("torch._C"), "get_num_threads", None)
        before, self._cpu_ns = self._cpu_ns, (time.process_time_ns(), time.thread_time_ns())
        if not (count and before):
            return
        all_ns, own_ns = (now - then for now, then in zip(self._cpu_ns, before, strict=True))
        threads = count() if all_ns - own_ns >= _LEAST_SHARE_IN_OTHERS * own_ns else 1
        if threads != self._noted:
            self._noted, cores = threads, os.sched_getaffinity(0)
            facts.note(
                "torch_threads", threads, min(len(cores), _quota() or len(cores)), min(cores)
            )


def _quota() -> int | None:
    """A container's, in cores."""
    try:
        with open("/sys/fs/cgroup/cpu.max", "rb") as file:
            quota, period = map(int, file.read().split())
    except (OSError, ValueError):  # It says "max" if there is none.
        return None
    return -(-quota // period)
