"""How a rank's GPUs spent the time from their first work to their last."""

from __future__ import annotations

import re

import numpy as np

from distprof.analysis.profiles import ThreadProfile
from distprof.analysis.totals import kernels_in
from distprof.timeline.collectives import Integers
from distprof.timeline.torch_columns import Columns

_COPY_CATEGORIES = ("gpu_memcpy", "gpu_memset", "Memcpy", "Memset")
_COMMUNICATION_KERNEL = re.compile(r"(nccl|rccl).*Kernel|ncclDevFunc")
_GAPS_SHOWN = 5


def _merged(intervals: Integers) -> Integers:
    """Rows of a start and an end, apart and in order."""
    starts, ends = intervals[np.argsort(intervals[:, 0])].T
    reach = np.maximum.accumulate(ends)
    is_first = np.concatenate([[True], starts[1:] > reach[:-1]])[: len(starts)]
    merged: Integers = np.c_[starts[is_first], reach[np.roll(is_first, -1)]]
    return merged


def _covered_ns(*parts: Integers) -> int:
    return int(np.diff(_merged(np.concatenate(parts))).sum())


def _intervals(columns: Columns) -> Integers:
    intervals: Integers = columns.intervals
    return intervals


class GpuTime:
    """Each run of torch's profiler is measured by itself, since nothing is known between two."""

    def __init__(self) -> None:
        self._kernels = 0
        self._span_ns = self._busy_ns = self._compute_ns = self._network_ns = self._both_ns = 0
        self._gaps = np.zeros((0, 2), np.int64)

    def add(self, columns: Columns) -> None:
        kernels = kernels_in(columns)
        network = _intervals(kernels.labelled(lambda _, name: _COMMUNICATION_KERNEL.match(name)))
        compute = _intervals(
            kernels.labelled(lambda _, name: not _COMMUNICATION_KERNEL.match(name))
        )
        copies = _intervals(columns.labelled(lambda category, _: category in _COPY_CATEGORIES))
        busy = _merged(np.concatenate([network, compute, copies]))
        if not len(busy):
            return
        self._kernels += len(kernels)
        self._span_ns += int(busy[-1, 1] - busy[0, 0])
        self._busy_ns += _covered_ns(busy)
        self._compute_ns += _covered_ns(compute)
        self._network_ns += _covered_ns(network)
        self._both_ns += _covered_ns(compute) + _covered_ns(network) - _covered_ns(compute, network)
        gaps = np.concatenate([self._gaps, np.c_[busy[:-1, 1], busy[1:, 0]]])
        self._gaps = gaps[np.argsort(gaps[:, 0] - gaps[:, 1])[:_GAPS_SHOWN]]

    def entry(self, rank: int, thread: ThreadProfile, origin_ns: int) -> dict[str, object] | None:
        if not self._span_ns:
            return None

        def function_during(gap: Integers) -> str | None:
            functions = (doing.function for doing in thread.doings(gap[:1], gap[1:]))
            return next((function.label for function in functions if function), None)

        return {
            "rank": rank,
            "kernels": self._kernels,
            "idle_pct": 100 - 100 * self._busy_ns / self._span_ns,
            "compute_pct": 100 * self._compute_ns / self._span_ns,
            "other_pct": 100 * (self._busy_ns - self._compute_ns) / self._span_ns,
            "overlap_pct": 100 * self._both_ns / self._network_ns if self._network_ns else None,
            "exposed_communication_seconds": (self._network_ns - self._both_ns) / 1e9,
            "longest_gaps": [
                {
                    "start_seconds": int(gap[0] - origin_ns) / 1e9,
                    "seconds": int(gap[1] - gap[0]) / 1e9,
                    "function": function_during(gap),
                }
                for gap in self._gaps
            ],
        }
