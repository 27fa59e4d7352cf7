"""The slices of a JSON trace, as columns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from distprof.timeline import _reader
from distprof.timeline.collectives import Integers, Mask

# EventRow in csrc/reader/survey_bindings.h.
_ROW = np.dtype([("start", "<i8"), ("duration", "<i8"), ("track", "<u4"), ("label", "<u4")])


@dataclass
class Columns:
    """By track, and then in order of their start, outermost first. An instant has no length."""

    trace: _reader.TorchTrace
    labels: list[tuple[str, str]]  # A category and a name.
    tracks: list[tuple[str, str, bool]]  # A pid, a tid, and whether it is on a device.
    indexes: Integers  # Among the trace's events.
    starts: Integers
    ends: Integers
    track: Integers
    label: Integers

    @classmethod
    def of(cls, trace: _reader.TorchTrace, offset_ns: int = 0) -> Columns:
        rows = np.frombuffer(trace.event_rows(), _ROW)
        starts = rows["start"] + offset_ns
        return cls(
            trace,
            trace.labels(),
            trace.tracks(),
            np.arange(len(rows)),
            starts,
            starts + rows["duration"],
            rows["track"].astype(np.int64),
            rows["label"].astype(np.int64),
        )

    def __len__(self) -> int:
        return len(self.indexes)

    def only(self, mask: Mask) -> Columns:
        names = ("indexes", "starts", "ends", "track", "label")
        return replace(self, **{name: getattr(self, name)[mask] for name in names})

    def labelled(self, test: Callable[[str, str], object]) -> Columns:
        return self.only(np.array([bool(test(*label)) for label in self.labels], bool)[self.label])

    def on_tracks(self, test: Callable[[str, str, bool], object]) -> Columns:
        return self.only(np.array([bool(test(*track)) for track in self.tracks], bool)[self.track])

    def arguments(self) -> list[bytes]:
        return self.trace.arguments(self.indexes.tolist())

    def feed(self, survey: _reader.Survey, thread_of: Callable[[int], int]) -> None:
        """A label's function is its index plus 1. `thread_of` is given a track's index."""
        for rows in np.split(np.arange(len(self)), np.flatnonzero(np.diff(self.track)) + 1):
            if len(rows):
                columns = np.array([self.label[rows] + 1, self.starts[rows], self.ends[rows]])
                survey.add_slices(thread_of(int(self.track[rows[0]])), columns.tobytes())
