"""One process's events in a JSON trace, which distprof or torch.profiler wrote."""

from __future__ import annotations

import copy
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from distprof.common.errors import InputError
from distprof.model import gpu_parts, json_steps
from distprof.model.across_ranks import json_collectives
from distprof.model.across_ranks.collectives import Member
from distprof.model.arrays import Rows
from distprof.model.events import Events
from distprof.model.parts import Instants, Losses, Part
from distprof.model.spans import NamedSpans
from distprof.readers import _reader
from distprof.readers.event_costs import EventCosts
from distprof.readers.functions import Function, function_of
from distprof.readers.json_traces import categories
from distprof.readers.json_traces.call_names import function_named
from distprof.readers.json_traces.summaries import (
    ListedProcess,
    generators_of,
    own_files_of,
    processes_in,
)
from distprof.readers.json_traces.torch_file import BOOKKEEPING_PIDS, TorchFile, metadata_names
from distprof.readers.recording.levels import common
from distprof.readers.recording.memory_history import MemoryHistory

_FIRST_MADE_UP_TID = 2**30


class JsonPart(Part):
    def __init__(self, file: TorchFile, listed: ListedProcess) -> None:
        self.file, self._listed = file, listed
        self.pid, self.owner_pid, self.is_ours = listed.pid, listed.owner_pid, listed.is_ours
        events = self.events()
        runs = list(self._runs_in(events)) if not self.is_ours else [events]
        keys: list[Hashable] = [
            (file.path, p) for p in listed.pids or {t[0] for t in events.tracks}
        ]
        windows = listed.windows or [run.chosen().span() for run in runs if len(run)]
        windows = windows or [(file.start_ns, file.start_ns)]
        steps = np.concatenate([json_steps.steps_in(run, self.is_ours) for run in runs])
        self._main_tracks = _main_tracks(events)
        main_tid = self._tids(events)[self._main_tracks[0]]
        identity = listed.identity
        if identity.pid < 0 and not self.is_ours:
            identity = identity._replace(pid=_number_in(events.tracks[self._main_tracks[0]][0], -1))
        super().__init__(identity, windows, steps, main_tid, keys)
        self._has_python_calls = self.is_ours or any(
            category == "python_function" for category, _ in events.labels
        )
        # Now, while the file is at hand.
        self._has_kernels = any(category in categories.KERNELS for category, _ in events.labels)
        self._gpu_parts = gpu_parts.exported(events)
        self._collectives = [
            found
            for run in runs
            for found in json_collectives.read(run, keys[0], identity.role, self.is_ours)
        ]

    @property
    def has_python_calls(self) -> bool:
        return self._has_python_calls

    @property
    def is_filtered(self) -> bool:
        return self.is_ours and self.file.is_filtered

    @property
    def turned_off(self) -> list[str]:
        labels = self.file.summary.get("turned_off")
        return list(map(str, labels)) if isinstance(labels, list) else []

    @property
    def event_costs(self) -> list[EventCosts]:
        return self._listed.event_costs

    @property
    def collectives(self) -> list[tuple[Member, Rows]]:
        return self._collectives

    def within(self, start_ns: int, stop_ns: int) -> JsonPart:
        part = copy.copy(self)
        moment_ns = max(self.start_ns, start_ns)
        part.windows = common(self.windows, [(start_ns, stop_ns)]) or [(moment_ns, moment_ns)]
        is_inside = (self.steps["start"] >= start_ns) & (self.steps["end"] <= stop_ns)
        part.steps = self.steps[is_inside]
        return part

    def events(self) -> Events:
        pids = self._listed.pids
        return Events.of(
            self.file.trace(),
            [self.file.clock],
            lambda pid: pid in pids if pids else pid not in BOOKKEEPING_PIDS,
        )

    def gpu_parts(self) -> Rows:
        parts = self._gpu_parts
        own: Rows = parts[(parts["returned"] > self.start_ns) & (parts["called"] < self.stop_ns)]
        return own

    def memory_history(self) -> MemoryHistory:
        return self._listed.memory

    def functions(self) -> list[Function]:
        own_files = own_files_of(self.file) if self.is_ours else None
        generators = generators_of(self.file)
        named = (
            function_named(category, name, own_files, name in generators)
            for category, name in self.events().labels
        )
        return [function_of(None), *named]

    def thread_names(self) -> dict[int, str | None]:
        calls, names = self.calls(self._call_categories), metadata_names(self.file.trace())
        tids = self._tids(calls)
        return {tids[n]: names.get(calls.tracks[n][:2]) for n in np.unique(calls.track).tolist()}

    def calls(self, kinds: tuple[str, ...]) -> Events:
        """The slices of those categories on its threads, without samples and steps."""
        events = self.events()
        calls = events.labelled(lambda kind, name: kind in kinds and not json_steps.is_step(name))
        firsts = calls.only(np.diff(calls.track, prepend=np.int64(-1)) != 0)
        # Samples have a track of their own, so its first slice tells.
        sampled = firsts.track[firsts.have_flag("sampled")]
        return calls.only(~np.isin(calls.track, sampled)).on_host()

    def operator_starts(self, main_tid: int) -> _reader.OperatorStarts:
        starts = _reader.OperatorStarts()
        operators = self.calls((*categories.OPERATORS, "user_annotation"))
        operators.chosen().feed(starts, self._tids_with_main(operators, main_tid))
        return starts

    def sum_calls(
        self, sums: _reader.Aggregate, instant_name: str, main_tid: int, losses: Losses
    ) -> Instants:
        calls = self.calls(self._call_categories)
        hidden = self._listed.hidden_calls.items()
        sums.set_hidden_calls({main_tid if t == self.main_tid else t: own for t, own in hidden})
        calls.chosen().feed(sums, self._tids_with_main(calls, main_tid))
        instants = self.events().labelled(lambda category, name: name == instant_name)
        return list(zip(instants.starts.tolist(), instants.arguments(), strict=True))

    def feed_calls(self, sink: _reader.CallRows | _reader.CallsWithin, main_tid: int) -> None:
        calls = self.calls(self._call_categories)
        calls.chosen().feed(sink, self._tids_with_main(calls, main_tid))

    def spans(self, main_tid: int) -> NamedSpans:
        return self._spans(lambda category, _: category == "span", main_tid)

    def ranges(self, is_wanted: Callable[[str], bool], main_tid: int) -> NamedSpans:
        return self._spans(lambda c, name: c == "user_annotation" and is_wanted(name), main_tid)

    @property
    def has_kernels(self) -> bool:
        return self._has_kernels

    def _spans(self, test: Callable[[str, str], bool], main_tid: int) -> NamedSpans:
        found = self.events().labelled(test).on_host()
        found = found.only((found.starts >= self.start_ns) & (found.ends <= self.stop_ns))
        return NamedSpans.of(found, self._tids_with_main(found, main_tid))

    def torch_events(self, losses: Losses) -> Iterator[Events]:
        return self._runs_in(self.events())

    @property
    def _call_categories(self) -> tuple[str, ...]:
        return categories.OUR_CALLS if self.is_ours else categories.TORCH_CALLS

    def _runs_in(self, events: Events) -> Iterator[Events]:
        return events.split_at(self._listed.profiler_starts[1:])

    def _tids_with_main(self, events: Events, main_tid: int) -> list[int]:
        tids = self._tids(events)
        for track in self._main_tracks:
            tids[track] = main_tid
        return tids

    def _tids(self, events: Events) -> list[int]:
        """By track. Where a file holds several ranks as one process, their tids may clash."""
        tids = tids_of(events)
        if self.is_ours and not self._listed.pids:
            counts = Counter(tids)
            return [
                tid if counts[tid] == 1 else _made_up_tid(str(track))
                for tid, track in zip(tids, events.tracks, strict=True)
            ]
        return tids


def parts_in(file: TorchFile) -> list[JsonPart]:
    known = (*categories.TORCH_CALLS, *categories.KERNELS, *categories.COPIES, "cuda_runtime")
    if not (file.is_ours or any(category in known for category, _ in file.trace().labels())):
        raise InputError(
            f"{file.path} has no calls, operators or kernels that distprof knows. "
            "Give a trace from torch.profiler or distprof."
        )
    return [JsonPart(file, listed) for listed in processes_in(file)]


def tids_of(events: Events) -> list[int]:
    """A number for each track's thread or stream: its own, if it has one."""
    return [
        _number_in(tid.removeprefix("stream "), _made_up_tid(tid)) for _, tid, _ in events.tracks
    ]


def _number_in(text: str, default: int) -> int:
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else default


def _made_up_tid(text: str) -> int:
    return _FIRST_MADE_UP_TID + zlib.crc32(text.encode()) % _FIRST_MADE_UP_TID


def _main_tracks(own: Events) -> list[int]:
    """Those that count torch's steps, or else the process's first thread."""
    stepping = own.on_host().labelled(lambda _, name: name.startswith("ProfilerStep#"))
    first = own.on_tracks(lambda pid, tid, is_device: pid == tid and not is_device)
    return np.unique(stepping.track).tolist() or first.track[:1].tolist() or [0]
