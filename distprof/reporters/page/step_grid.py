"""Ranks by steps, in few enough cells for a page. A cell of several keeps the worst of them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distprof.analysis.speed.figures import StepParts
from distprof.analysis.speed.step_times import PARTS
from distprof.model.arrays import Integers

MOST_ROWS, MOST_COLUMNS, MOST_CELLS = 64, 200, 6400
_MEASURES = ("busy", "length", *PARTS)


class RankMeans(NamedTuple):
    """Of a rank's steady steps."""

    name: str
    busy_seconds: float
    seconds: float
    parts: StepParts
    slowest_seconds: float


def _measures_of(split: Integers) -> Integers:
    lengths = split.sum(axis=1)
    measures: Integers = np.c_[lengths - split[:, PARTS.index("communication")], lengths, split]
    return measures


def _microseconds(times_ns: Iterable[float]) -> list[int | None]:
    return [round(time_ns / 1e3) if time_ns >= 0 else None for time_ns in times_ns]


class StepGrid:
    """Ranks are added one at a time, so that ranks times steps is never in memory."""

    def __init__(self, names: Sequence[str], numbers: Sequence[int], first_steady: int) -> None:
        """`names` are the ranks', and `numbers` are the steps', in order."""
        self._names, self._numbers = names, np.array(numbers, np.int64)
        self._ranks_per_row = math.ceil(len(names) / MOST_ROWS)
        rows = math.ceil(len(names) / self._ranks_per_row)
        self._warm_up = int(np.searchsorted(self._numbers, first_steady))
        room = min(MOST_COLUMNS, MOST_CELLS // rows)
        self._steps_per_column = max(math.ceil((len(numbers) - self._warm_up) / room), 1)
        self._column_starts = np.r_[
            : self._warm_up, self._warm_up : len(numbers) : self._steps_per_column
        ]
        shape = len(_MEASURES), rows, len(self._column_starts)
        self._worst, self._worst_ranks, self._worst_steps = np.full((3, *shape), -1, np.int64)
        self._step_sums = np.zeros((len(numbers), len(PARTS)))
        self._step_counts = np.zeros(len(numbers), np.int64)
        self._rank_sums = np.zeros((len(names), len(_MEASURES)))
        self._rank_slowest = np.zeros(len(names), np.int64)
        self._rank_counts = np.zeros(len(names), np.int64)

    def add(self, rank: int, numbers: Integers, split: Integers) -> None:
        """`rank` indexes the names. `split` has a row for each number, and a column a part."""
        steps, measures = np.searchsorted(self._numbers, numbers), _measures_of(split)
        np.add.at(self._step_sums, steps, split)
        np.add.at(self._step_counts, steps, 1)
        is_steady = steps >= self._warm_up
        self._rank_sums[rank] += measures[is_steady].sum(axis=0)
        self._rank_counts[rank] += is_steady.sum()
        self._rank_slowest[rank] = (
            split[is_steady].sum(axis=1).max(initial=self._rank_slowest[rank])
        )

        row, columns = self.row_of(rank), self._columns_at(steps)
        for index, times in enumerate(measures.T):
            worst = self._worst[index, row]
            np.maximum.at(worst, columns, times)
            is_worst = times == worst[columns]
            self._worst_ranks[index, row, columns[is_worst]] = rank % self._ranks_per_row
            offsets = steps[is_worst] - self._column_starts[columns[is_worst]]
            self._worst_steps[index, row, columns[is_worst]] = (
                numbers[is_worst] - self._numbers[steps[is_worst] - offsets]
            )

    def row_of(self, rank: int) -> int:
        return rank // self._ranks_per_row

    def rows_of(self, names: Iterable[str]) -> list[int]:
        wanted = set(names)
        return sorted({self.row_of(n) for n, name in enumerate(self._names) if name in wanted})

    def columns_of(self, numbers: Sequence[int]) -> list[int]:
        steps = np.flatnonzero(np.isin(self._numbers, numbers))
        columns: list[int] = np.unique(self._columns_at(steps)).tolist()
        return columns

    def _columns_at(self, steps: Integers) -> Integers:
        return np.searchsorted(self._column_starts, steps, side="right") - 1

    def rank_means(self) -> list[RankMeans]:
        found = []
        for name, sums, count, slowest_ns in zip(
            self._names, self._rank_sums, self._rank_counts, self._rank_slowest, strict=True
        ):
            if count:
                busy, length, *parts = (sums / count / 1e9).tolist()
                found.append(
                    RankMeans(name, busy, length, StepParts(*parts), int(slowest_ns) / 1e9)
                )
        return found

    def as_json(self) -> dict[str, Any]:
        """Times are microseconds, and null where a rank has no such step."""
        return {
            "parts": PARTS,
            "ranks": self._names,
            "ranksPerRow": self._ranks_per_row,
            "stepsPerColumn": self._steps_per_column,
            "columns": self._columns(),
            "measures": {name: self._measure(index) for index, name in enumerate(_MEASURES)},
        }

    def _columns(self) -> list[dict[str, Any]]:
        means = self._step_sums / np.maximum(self._step_counts, 1)[:, None]
        ends = [*self._column_starts[1:].tolist(), len(self._numbers)]
        columns = []
        for start, end in zip(self._column_starts.tolist(), ends, strict=True):
            slowest = start + int(means[start:end].sum(axis=1).argmax())
            columns.append(
                {
                    "first": int(self._numbers[start]),
                    "last": int(self._numbers[end - 1]),
                    "isWarmUp": start < self._warm_up,
                    "slowest": int(self._numbers[slowest]),
                    "parts": _microseconds(means[slowest].tolist()),
                }
            )
        return columns

    def _measure(self, index: int) -> dict[str, Any]:
        """The worst rank and step of a cell count from its first, which takes fewer digits."""
        means = self._rank_sums[:, index] / np.maximum(self._rank_counts, 1)
        return {
            "cells": [_microseconds(row) for row in self._worst[index].tolist()],
            "worstRanks": self._worst_ranks[index].tolist() if self._ranks_per_row > 1 else None,
            "worstSteps": self._worst_steps[index].tolist() if self._steps_per_column > 1 else None,
            "rankMeans": _microseconds(np.where(self._rank_counts, means, -1).tolist()),
        }
