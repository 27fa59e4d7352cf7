"""A distribution of lengths, in few enough numbers to keep for every rank."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distprof.model.arrays import Integers

_POINTS = 200


class Lengths(NamedTuple):
    """One process's percentiles are exact, and several's are right to half a percent of rank."""

    points: Integers  # In order.
    weights: Integers  # How many each stands for: itself, and those up to the next.
    longest_ns: int

    @classmethod
    def of(cls, lengths: Integers) -> Lengths:
        places = np.unique(np.arange(_POINTS) * len(lengths) // _POINTS)
        ordered = np.sort(lengths)
        return cls(ordered[places], np.diff(places, append=len(lengths)), int(ordered[-1]))

    @classmethod
    def joined(cls, pieces: Sequence[Lengths]) -> Lengths:
        points = np.concatenate([each.points for each in pieces])
        weights = np.concatenate([each.weights for each in pieces])
        order = np.argsort(points, kind="stable")
        return cls(points[order], weights[order], max(each.longest_ns for each in pieces))

    @property
    def size(self) -> int:
        return int(self.weights.sum())

    def percentile(self, percent: int) -> int:
        """It is a length that was measured, and never one between a usual and a slow one."""
        before = self.size * percent // 100
        return int(self.points[np.searchsorted(np.cumsum(self.weights), before, "right")])
