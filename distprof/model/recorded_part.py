"""The selected time of one stream of a recording."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from distprof.model import gpu_parts
from distprof.model.across_ranks.recorded_collectives import convert
from distprof.model.arrays import Rows
from distprof.model.events import DeviceWork, Events
from distprof.model.launches import missed_launches
from distprof.model.parts import STEP, Instants, Losses, Part
from distprof.model.selections import StreamSelection, turned_off, windows_of
from distprof.model.spans import NamedSpans
from distprof.model.torch_windows import read_window
from distprof.readers import _reader
from distprof.readers.event_costs import EventCosts
from distprof.readers.functions import Function
from distprof.readers.recording.levels import FOR_EVER
from distprof.readers.recording.memory_history import MemoryHistory
from distprof.readers.recording.stream import Stream

_SLOP_NS = 1000  # Times that were converted separately may differ.


class RecordedPart(Part):
    def __init__(self, stream: Stream, selected: StreamSelection) -> None:
        self.stream, self._selected = stream, selected
        self._until_ns = None if selected.spans[-1][1] == FOR_EVER else selected.spans[-1][1]
        windows = windows_of(stream, selected)
        steps = _steps_of(stream, selected, windows[0][0], windows[-1][1])
        super().__init__(stream.identity([]), windows, steps, stream.pid, [stream.stream])

    @property
    def turned_off(self) -> list[str]:
        return [function.label for function in turned_off(self.stream, self._selected)]

    @property
    def event_costs(self) -> list[EventCosts]:
        return self.stream.event_costs

    def operator_starts(self, main_tid: int) -> _reader.OperatorStarts:
        starts = _reader.OperatorStarts()
        if self.stream.has_operators:
            self.feed(starts, Losses())  # Any damage is counted when the operators are read.
        return starts

    def gpu_parts(self) -> Rows:
        return gpu_parts.recorded(self.stream, self._selected.tick_spans, self.stop_ns)

    def memory_history(self) -> MemoryHistory:
        return self.stream.memory_history()

    def memory_graphs(self, losses: Losses) -> list[tuple[bytes, bytes]]:
        stream, span = self.stream, (self.start_ns, self.stop_ns)
        try:
            return stream.calls.memory_graphs(
                stream.clock.pairs(), *span, stream.shows_shared_limits
            )
        except _reader.BadInput:
            losses[stream.files.loss_if_unreadable()] += 1
            return []

    def functions(self) -> list[Function]:
        return self.stream.functions()

    def thread_names(self) -> dict[int, str | None]:
        return {tid: self.stream.thread_name(tid) for tid in sorted(self.stream.calls.thread_ids())}

    def sum_calls(
        self, sums: _reader.Aggregate, instant_name: str, main_tid: int, losses: Losses
    ) -> Instants:
        self.feed(sums, losses)
        return []

    def feed_calls(self, sink: _reader.CallRows | _reader.CallsWithin, main_tid: int) -> None:
        self.feed(sink, Losses())

    def ranges(self, is_wanted: Callable[[str], bool], main_tid: int) -> NamedSpans:
        found = (
            each.labelled(lambda category, name: category == "user_annotation" and is_wanted(name))
            for each in (self._operators(Losses()) if self.stream.has_operators else ())
        )
        return NamedSpans.joined(
            NamedSpans.of(each, [int(t[1]) for t in each.tracks]) for each in found
        )

    @property
    def has_kernels(self) -> bool:
        return bool(self.stream.torch_windows)

    def feed(
        self,
        sink: _reader.Aggregate
        | _reader.CallRows
        | _reader.CallsWithin
        | _reader.MarkRows
        | _reader.OperatorStarts,
        losses: Losses,
    ) -> None:
        try:
            replay = self.stream.replay(self.start_ns, self._until_ns, self.stop_ns)
        except _reader.BadInput:
            losses[self.stream.files.loss_if_unreadable()] += 1
            return
        replay.feed(sink)
        losses["damaged_chunks"] += replay.damaged_chunks
        losses["overwritten_chunks"] += replay.overwritten_chunks

    def torch_events(self, losses: Losses) -> Iterator[Events]:
        if self.stream.has_operators:
            yield from self._operators(losses)
        yield from self.device_events(losses)

    def device_events(self, losses: Losses) -> Iterator[Events]:
        for window in self.stream.torch_windows.values():
            if not self.stream.may_overlap(window, self.start_ns, self.stop_ns):
                continue
            placed = read_window(self.stream, window)
            if isinstance(placed, str):
                losses[placed] += 1
                continue
            losses["unreadable_torch_events"] += placed.events.unreadable_events
            events = Events.of(placed.events, placed.clocks)
            losses["missed_kernels"] += len(missed_launches(events, self.start_ns, self.stop_ns))
            # A device may work on after the end, at what it was given before.
            is_in_time = events.starts < self.stop_ns
            late = events.only(~is_in_time)
            is_in_time[~is_in_time] = DeviceWork(events).launch_times(late) < self.stop_ns
            yield events.only((events.ends > self.start_ns) & is_in_time)

    def _operators(self, losses: Losses) -> Iterator[Events]:
        try:
            operators = self.stream.operators(self.start_ns, self._until_ns, self.stop_ns, losses)
        except _reader.BadInput:
            losses[self.stream.files.loss_if_unreadable()] += 1
            return
        if operators.event_count:
            yield Events.of(operators, [])


def _steps_of(stream: Stream, selected: StreamSelection, start_ns: int, stop_ns: int) -> Rows:
    numbers, ticks, waits = np.frombuffer(stream.calls.steps(), np.int64).reshape(-1, 3).T
    end_ticks = np.append(ticks[1:], FOR_EVER)[: len(ticks)]
    begins_inside, is_whole = np.zeros((2, len(numbers)), bool)
    for first, last in selected.tick_spans:
        # Step 0 begins a moment before the first window does.
        begins = ((ticks >= first) | (numbers == 0)) & (end_ticks > first) & (ticks < last)
        begins_inside |= begins
        is_whole |= begins & (end_ticks <= last)

    steps = np.zeros(len(numbers), STEP)
    starts = np.maximum(convert(ticks, stream.clock.pairs()), stream.start_ns)
    steps["number"], steps["start"], steps["core_wait"] = (
        numbers + stream.step_offset,
        starts,
        waits,
    )
    steps["end"] = ends = np.append(starts[1:], FOR_EVER)[: len(starts)]
    steps["is_whole"] = is_whole = is_whole & (ends <= stop_ns + _SLOP_NS)
    steps["end"][~is_whole] = np.minimum(ends[~is_whole], stop_ns)
    is_step = np.append(np.diff(numbers) == 1, stream.has_open_step)[: len(numbers)]
    is_step &= begins_inside & (ends > start_ns) & (is_whole | (starts < stop_ns - _SLOP_NS))
    kept: Rows = steps[is_step & ((starts >= start_ns - _SLOP_NS) | (numbers == 0))]
    return kept
