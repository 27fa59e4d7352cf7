"""The time that each of the program's functions answers for: its own and its libraries'."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from distprof.analysis.profile.intervals import merged
from distprof.analysis.profile.job import Job
from distprof.analysis.speed.figures import OwnTime
from distprof.model.process import Process


class OwnTimes:
    """Waits do not count, since they are the effect of a slow function elsewhere."""

    def __init__(self) -> None:
        # By function, and whether only steady steps count.
        self._by_rank: dict[int, Counter[tuple[str, bool]]] = defaultdict(Counter)

    def add(self, job: Job, process: Process) -> None:
        profile, sums = job.profile(process), self._by_rank[process.role.rank]
        waits = merged(job.waits(process).blocked).T
        whole = process.start_ns, process.stop_ns
        for is_steady, span in ((False, whole), (True, job.steady(process))):
            for thread in profile.threads.values():
                waited = thread.doings(*np.clip(waits, *span)) if thread is profile.main else {}
                for doing, time_ns in thread.doings(*np.array(span)[:, None]).items():
                    # A library's own thread, as a progress bar's, lasts as long as the job does.
                    is_aside = (
                        thread is not profile.main and doing.function and doing.function.is_library
                    )
                    if doing.function and not (doing.state.is_idle or is_aside):
                        wait_ns = waited.get(doing, 0)
                        sums[doing.function.label, is_steady] += max(time_ns - wait_ns, 0)

    def rows(self) -> tuple[OwnTime, ...]:
        """Each has the time of the rank on which it takes longest, since that one sets the pace."""
        longest: Counter[tuple[str, bool]] = Counter()
        ranks: dict[tuple[str, bool], int] = {}
        for rank, sums in self._by_rank.items():
            ranks |= {key: rank for key, time_ns in sums.items() if time_ns > longest[key]}
            longest |= sums
        return tuple(
            OwnTime(
                name,
                time_ns / 1e9,
                longest[name, True] / 1e9,
                ranks.get((name, True), ranks[name, False]),
            )
            for (name, is_steady), time_ns in longest.most_common()
            if not is_steady
        )
