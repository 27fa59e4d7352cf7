"""The ranges that a program has named, with distprof.span or torch's record_function."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from distprof.model.arrays import Rows
from distprof.model.events import Events

# Row in csrc/reader/aggregate/span_rows.h.
SPAN = np.dtype([("start", "<i8"), ("end", "<i8"), ("thread", "<u4"), ("name", "<u4")])


class NamedSpans(NamedTuple):
    names: list[str]  # One may be there several times.
    rows: Rows  # Of SPAN. Each has ended.

    @classmethod
    def of(cls, events: Events, tids: Sequence[int]) -> NamedSpans:
        """`tids` are by track."""
        events = events.only(~events.are_unfinished)
        labels, places = np.unique(events.label, return_inverse=True)
        rows = np.zeros(len(events), SPAN)
        rows["start"], rows["end"], rows["name"] = events.starts, events.ends, places
        rows["thread"] = np.array(tids, np.uint32)[events.track]
        return cls([events.labels[label][1] for label in labels.tolist()], rows)

    @classmethod
    def joined(cls, pieces: Iterable[NamedSpans]) -> NamedSpans:
        """Each name is there once."""
        numbers: dict[str, int] = {}
        found = [np.zeros(0, SPAN)]
        for names, rows in pieces:
            new = np.array([numbers.setdefault(name, len(numbers)) for name in names], np.uint32)
            found.append(rows.copy())
            found[-1]["name"] = new[rows["name"]]
        return cls(list(numbers), np.concatenate(found))
