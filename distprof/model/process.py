"""One process, however many streams, files, windows or blocks its record is in."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from distprof.model.arrays import Integers, Mask, Rows
from distprof.model.call_sums import CallSums, sum_calls
from distprof.model.events import Events
from distprof.model.memory import condensed
from distprof.model.parts import Losses, Part
from distprof.readers.functions import Function
from distprof.readers.recording.levels import common
from distprof.readers.recording.memory_history import MemoryHistory


class Process:
    def __init__(self, parts: Sequence[Part], step_rows: Rows) -> None:
        """The parts are in order of time. `step_rows` are theirs, numbered so that they rise."""
        self.parts, self.step_rows = parts, step_rows
        identity = parts[-1].identity
        self.name, self.description, self.role, self.host, self.pid = identity[:5]
        self.loader_worker, self.torch_threads = identity.loader_worker, identity.torch_threads
        self.main_tid = parts[0].main_tid
        self.start_ns = parts[0].start_ns
        self.stop_ns = max(part.stop_ns for part in parts)
        self.windows = [window for part in parts for window in part.windows]
        self.member_keys: list[Hashable] = [key for part in parts for key in part.member_keys]
        whole = step_rows[step_rows["is_whole"]]
        # A row for each that ended: its number, start and end.
        self.steps: Integers = np.c_[whole["number"], whole["start"], whole["end"]]
        self.core_waits: Integers = whole["core_wait"].copy()
        self.owner: Process | None = None  # The process that it works for.
        self.children: list[Process] = []

    @property
    def is_loader_worker(self) -> bool:
        return self.loader_worker is not None

    @property
    def has_python_calls(self) -> bool:
        """torch's traces have them only with with_stack."""
        return any(part.has_python_calls for part in self.parts)

    @property
    def is_filtered(self) -> bool:
        return any(part.is_filtered for part in self.parts)

    @property
    def has_kernels(self) -> bool:
        return any(part.has_kernels for part in self.parts)

    def covered_ns(self, start_ns: int, stop_ns: int) -> int:
        """Of that time, how much lies in its windows."""
        return sum(stop - start for start, stop in common(self.windows, [(start_ns, stop_ns)]))

    def covers(self, times: Integers) -> Mask:
        """Whether each lies in a window. Collectives are recorded between windows too."""
        starts, stops = np.sort(self.windows, axis=0).T
        is_inside: Mask = np.searchsorted(starts, times, "right") > np.searchsorted(stops, times)
        return is_inside

    def thread_name(self, tid: int) -> str | None:
        return self.thread_names.get(tid) or None

    @functools.cached_property
    def thread_names(self) -> dict[int, str]:
        """Of each thread with calls. It is empty where the thread has none."""
        names: dict[int, str] = {}
        for part in self.parts:
            for tid, name in part.thread_names().items():
                names[tid] = name or names.get(tid, "")
        return names

    def gpu_parts(self) -> Rows:
        return np.concatenate([part.gpu_parts() for part in self.parts])

    def memory_history(self) -> MemoryHistory:
        return condensed(part.memory_history() for part in self.parts)

    def sum_calls(
        self,
        classify: Callable[[Sequence[Function]], list[bytes]],
        steady: tuple[int, int],
        has_tree: bool,
        instant_name: str,
    ) -> CallSums:
        """`classify` gives each a FunctionClass of csrc/reader/aggregate/aggregate.h."""
        sums = sum_calls(self.parts, classify, steady, has_tree, instant_name)
        sums.overhead.add_core_waits(self.main_tid, self.step_rows[self.step_rows["is_whole"]])
        return sums

    def torch_events(self, losses: Losses | None = None) -> Iterator[Events]:
        """Its own and its devices', for each run of torch's profiler, in the job's time."""
        for part in self.parts:
            yield from part.torch_events(Losses() if losses is None else losses)

    def device_events(self) -> Iterator[Events]:
        """Likewise, without decoding a recording's operators."""
        for part in self.parts:
            yield from part.device_events(Losses())
