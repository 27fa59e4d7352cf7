"""One piece of a process's record: a stream of a recording, or its events in one JSON file."""

from __future__ import annotations

import abc
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from distprof.model.across_ranks.collectives import Member
from distprof.model.arrays import Rows
from distprof.model.events import Events
from distprof.model.spans import NamedSpans
from distprof.readers import _reader
from distprof.readers.event_costs import EventCosts
from distprof.readers.functions import Function
from distprof.readers.identity import Identity
from distprof.readers.recording.levels import Spans
from distprof.readers.recording.memory_history import MemoryHistory

STEP = np.dtype(
    [
        ("number", "i8"),
        ("start", "i8"),
        ("end", "i8"),
        ("core_wait", "i8"),  # How long the thread was ready to run but had no core, or -1.
        ("is_whole", "?"),
    ]
)
# The time between two stamps of a GPU's training stream, on the host and on the device.
GPU_PART = np.dtype(
    [(name, "i8") for name in ("called", "returned", "start", "end", "part", "device")]
)

Instants = list[tuple[int, bytes]]  # A time, and JSON arguments.
Losses = Counter[str]


@dataclass(eq=False)
class Part(abc.ABC):
    """A method that reads adds what it could not read to the caller's `losses`."""

    identity: Identity
    windows: Spans  # The time that it covers. There is one at least.
    steps: Rows  # Of STEP, in order.
    main_tid: int
    member_keys: list[Hashable]  # What the table of collectives calls it.

    @property
    def start_ns(self) -> int:
        return self.windows[0][0]

    @property
    def stop_ns(self) -> int:
        return self.windows[-1][1]

    @property
    def has_python_calls(self) -> bool:
        return True

    @property
    def is_filtered(self) -> bool:
        """Whether an export's filters left calls out."""
        return False

    @property
    @abc.abstractmethod
    def turned_off(self) -> list[str]:
        """The labels of the functions that light mode stopped recording."""

    @property
    @abc.abstractmethod
    def event_costs(self) -> list[EventCosts]:
        """Each time that they were measured."""

    @abc.abstractmethod
    def operator_starts(self, main_tid: int) -> _reader.OperatorStarts: ...

    @property
    def collectives(self) -> list[tuple[Member, Rows]]:
        """Those that were not read along with the inputs."""
        return []

    @abc.abstractmethod
    def gpu_parts(self) -> Rows:
        """Of GPU_PART, in order."""

    @abc.abstractmethod
    def memory_history(self) -> MemoryHistory:
        """Of all its life, whatever time is selected."""

    @abc.abstractmethod
    def functions(self) -> list[Function]:
        """By name id."""

    @abc.abstractmethod
    def thread_names(self) -> dict[int, str | None]:
        """Of each thread with calls."""

    @abc.abstractmethod
    def sum_calls(
        self, sums: _reader.Aggregate, instant_name: str, main_tid: int, losses: Losses
    ) -> Instants:
        """Returns any instants of that name which the sums have not kept themselves."""

    @abc.abstractmethod
    def feed_calls(self, sink: _reader.CallRows | _reader.CallsWithin, main_tid: int) -> None:
        """Any damage was counted when they were summed."""

    def spans(self, main_tid: int) -> NamedSpans:
        """Any of distprof.span's which the sums do not keep themselves."""
        return NamedSpans.joined([])

    @abc.abstractmethod
    def ranges(self, is_wanted: Callable[[str], bool], main_tid: int) -> NamedSpans:
        """Those of torch's record_function."""

    @property
    @abc.abstractmethod
    def has_kernels(self) -> bool:
        """Whether torch's profiler saw a GPU."""

    def device_events(self, losses: Losses) -> Iterator[Events]:
        """Those of torch's events that may hold a GPU's work."""
        return self.torch_events(losses)

    @abc.abstractmethod
    def torch_events(self, losses: Losses) -> Iterator[Events]:
        """Its own and its devices', for each run of torch's profiler."""
