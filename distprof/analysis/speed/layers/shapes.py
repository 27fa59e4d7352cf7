"""How the time of each layer's operators divides among their shapes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from distprof.common import portable_json
from distprof.model.arrays import Floats, Integers
from distprof.model.events import Events

_MOST_READ = 4096
_DIMENSIONS = re.compile(rb'"Input [Dd]ims":\s*(\[[\d\s,\[\]]*\])')


def shapes_of(
    operators: Events, places: Integers, groups: Integers, times_ns: Floats
) -> Iterator[tuple[int, str, float]]:
    """A group, its shapes and their time, for those of the operators. Each group's sum is exact.

    Of many, a sample is read, in which each operator's chance is as its time.
    """
    totals, weights = np.bincount(groups, times_ns), times_ns
    if len(places) > _MOST_READ:
        order = np.lexsort([times_ns, groups])
        sums = np.cumsum(times_ns[order])
        points = (np.arange(_MOST_READ) + 0.5) * sums[-1] / _MOST_READ
        rows, hits = np.unique(order[np.searchsorted(sums, points)], return_counts=True)
        places, groups = places[rows], groups[rows]
        weights = hits * totals[groups] / np.bincount(groups, hits)[groups]
    found = Counter[tuple[int, bytes]]()
    texts = operators.trace.arguments(operators.indexes[places].tolist())
    for group, text, weight in zip(groups.tolist(), texts, weights.tolist(), strict=True):
        if match := _DIMENSIONS.search(text):
            found[group, match[1]] += weight
    for (group, dimensions), time_ns in found.items():
        if shown := _tensors_in(dimensions):
            yield group, shown, time_ns


def _tensors_in(dimensions: bytes) -> str:
    """torch gives an empty list for anything that is no tensor."""
    try:
        return " ".join(str(each) for each in portable_json.loads(dimensions) if each)
    except (ValueError, RecursionError):
        return ""
