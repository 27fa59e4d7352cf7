"""The part of a trace that an answer is about.

Ranks reach a step at different times, so each has its own limits. Other processes have those of
the rank that they work for.
"""

from __future__ import annotations

import bisect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from distprof.common import rank_sets
from distprof.common.errors import InputError
from distprof.common.notices import (
    DiskWasFull,
    FewerSteps,
    MissedWindow,
    Notice,
    RanksNotInInput,
    StepsInStandby,
)
from distprof.model.timeline import Timeline
from distprof.readers.functions import Function
from distprof.readers.recording.levels import FOR_EVER, FULL, LIGHT, Spans, common
from distprof.readers.recording.stream import Stream

StepRange = tuple[int, int | None]  # The first, and the one after the last if there is an end.

_ALWAYS = [(0, FOR_EVER)]

_StepStarts = tuple[Sequence[int], Sequence[int]]  # Numbers and ticks.


class StreamSelection(NamedTuple):
    spans: Spans  # In the job's time.
    tick_spans: Spans = _ALWAYS
    is_absent: bool = False  # It never reached the window, so only samples say where it was.


@dataclass(frozen=True)
class Selection:
    streams: dict[str, StreamSelection]  # By stream. A process that has none is left out.
    ranks: Collection[int] | None = None
    notices: list[Notice] = field(default_factory=list)
    is_chosen: bool = False  # By flags, so a plain export would give more.
    has_missed_window: bool = False  # The run's window never came, so it has no calls.
    steps: Spans | None = None  # Tables keep only the rows of the steps with these numbers.
    is_complete_part: bool = False  # JSON traces too are cut to the time that lost no calls.
    span: tuple[int, int] | None = None  # The time that is asked for, of JSON traces too.

    @property
    def start_ns(self) -> int:
        if self.span:
            return self.span[0]
        return min((selected.spans[0][0] for selected in self.streams.values()), default=0)

    @property
    def stop_ns(self) -> int | None:
        if self.span:
            return None if self.span[1] == FOR_EVER else self.span[1]
        stop_ns = max(
            (selected.spans[-1][1] for selected in self.streams.values()), default=FOR_EVER
        )
        return None if stop_ns == FOR_EVER else stop_ns


def to_windows(timeline: Timeline) -> Selection:
    """From the first window to the last. A run that had none is shown whole."""
    leaders = _leaders(timeline)
    if not any(each.levels.has_stood_by for each in leaders):
        return _between(timeline, 0, FOR_EVER)
    spans = {each: _trimmed(each, each.levels.spans_at(LIGHT, FULL)) for each in leaders}
    if any(spans.values()):
        return _led_by(timeline, spans)
    selection = _between(timeline, 0, FOR_EVER)
    if awaited := next(filter(None, (each.levels.awaited for each in leaders)), ""):
        selection = replace(selection, has_missed_window=True)
        steps = max(each.steps_done for each in leaders)
        selection.notices.append(
            MissedWindow(awaited, steps if awaited.startswith("step") else None)
        )
    return selection


def to_steps(timeline: Timeline, first: int, end: int | None) -> Selection:
    spans: dict[Stream, Spans] = {}
    known: list[int] = []
    for process in _leaders(timeline):
        starts = process.step_starts()
        steps = len(starts[0]) - (not process.has_open_step)
        offset = process.step_offset
        known += [starts[0][0] + offset, starts[0][steps - 1] + offset] if steps > 0 else []
        own_end = None if end is None else end - offset
        spans[process] = _span_of_steps(process, starts, first - offset, own_end)
    if not known:
        raise InputError(
            "The recording has no steps. A step ends with an optimizer's step, or with "
            "distprof.step(). Use --last instead."
        )
    if not any(spans.values()):
        raise InputError(
            f"The recording has steps {min(known)} to {max(known)} only. Choose among those."
        )
    selection = _led_by(timeline, spans)
    if first < min(known) or (end or 0) > max(known) + 1:
        selection.notices.append(FewerSteps(min(known), max(known)))
    if not any(common(own, each.levels.spans_at(LIGHT, FULL)) for each, own in spans.items()):
        selection.notices.append(StepsInStandby())
    return selection


def to_capture(timeline: Timeline, capture_id: str, waited_ns: tuple[int, int]) -> Selection:
    """If no process served it, the trace shows where they all were during the wait."""
    spans = {}
    for process in _leaders(timeline):
        times = process.levels.captures.get(capture_id, {})
        is_served = "opened" in times
        served = [(times["opened"], times.get("closed", FOR_EVER))] if is_served else []
        spans[process] = _trimmed(process, served)
    return _led_by(timeline, spans, waited_ns)


def keep_last(timeline: Timeline, selection: Selection | None, seconds: float) -> Selection:
    selection = selection or _between(timeline, 0, FOR_EVER)
    end_ns = min(
        max(each.end_ns for each in _leaders(timeline) or timeline.streams),
        selection.stop_ns or FOR_EVER,
    )
    return replace(
        selection, streams=_within(timeline, selection, (end_ns - round(seconds * 1e9), FOR_EVER))
    )


def keep_between(
    timeline: Timeline, selection: Selection | None, seconds: tuple[float, float | None]
) -> Selection:
    """They count from the start of the input."""
    selection = selection or _between(timeline, 0, FOR_EVER)
    first, last = (None if s is None else timeline.start_ns + round(s * 1e9) for s in seconds)
    span = max(first or 0, selection.start_ns), min(last or FOR_EVER, selection.stop_ns or FOR_EVER)
    streams = _within(timeline, selection, span)
    ends = [each.base_ns + each.trace().span_ns[1] for each in timeline.torch_files]
    if not streams and span[0] >= max(ends, default=0):
        end_ns = max([*ends, *(each.end_ns for each in timeline.streams)])
        raise InputError(
            f"Nothing is left of the input in that time. It lasts from 0 to "
            f"{(end_ns - timeline.start_ns) / 1e9:.3f} s."
        )
    return replace(selection, streams=streams, span=span)


def complete_span(timeline: Timeline, selection: Selection) -> tuple[int, int]:
    """After any overwritten calls, and before any gap that a full disk left.

    If that would leave out a rank, it is all time.
    """
    leaders = [each for each in _leaders(timeline) if each.stream in selection.streams]
    wrapped = (p for p in leaders if p.losses["overwritten_calls"])
    spans = [(p.clock.to_ns(p.calls.first_retirement_ticks()), FOR_EVER) for p in wrapped]
    spans += [(0, p.clock.to_ns(p.calls.gap_ticks)) for p in leaders if p.calls.gap_ticks]
    spans += [*_ALWAYS, *(file.complete_span for file in timeline.torch_files)]
    start_ns, stop_ns = max(start for start, _ in spans), min(stop for _, stop in spans)
    streams = _within(timeline, selection, (start_ns, stop_ns))
    has_all = start_ns < stop_ns and all(each.stream in streams for each in leaders)
    return (start_ns, stop_ns) if has_all else (0, FOR_EVER)


def complete_part(timeline: Timeline, selection: Selection) -> Selection:
    span = complete_span(timeline, selection)
    notices: list[Notice] = []
    if span[1] < FOR_EVER:
        notices.append(DiskWasFull((span[1] - timeline.start_ns) / 1e9))
    streams = selection.streams if [span] == _ALWAYS else _within(timeline, selection, span)
    return Selection(streams, selection.ranks, notices, is_complete_part=True)


def keep_ranks(timeline: Timeline, selection: Selection, ranks: Collection[int]) -> Selection:
    present = timeline.ranks | {f.rank for f in timeline.torch_files if f.rank is not None}
    notices = check_ranks(ranks, present)
    kept = {process.stream for process in timeline.streams if process.role.rank in ranks}
    streams = {stream: selected for stream, selected in selection.streams.items() if stream in kept}
    return replace(selection, streams=streams, ranks=ranks, notices=[*selection.notices, *notices])


def check_ranks(ranks: Collection[int], present: set[int]) -> list[Notice]:
    has = f"rank {rank_sets.as_text(sorted(present))}" if present else "no ranks"
    if present.isdisjoint(ranks):
        raise InputError(
            f"None of those ranks is in the input, which has {has}. Choose among those."
        )
    absent = sorted(set(ranks) - present)
    return [RanksNotInInput(tuple(absent))] if absent else []


def by_flags(
    timeline: Timeline,
    ranks: Collection[int] | None,
    steps: StepRange | None,
    last: float | None,
    between: tuple[float, float | None] | None = None,
) -> Selection:
    selection = to_steps(timeline, *steps) if steps else None
    if between:
        selection = keep_between(timeline, selection, between)
    selection = keep_last(timeline, selection, last) if last else selection or to_windows(timeline)
    if ranks:
        selection = keep_ranks(timeline, selection, ranks)
    return replace(selection, is_chosen=bool(steps or last or ranks or between))


def for_tables(
    timeline: Timeline, ranks: Collection[int] | None, steps: Sequence[StepRange] | None
) -> Selection:
    """It leaves rows out, and cuts none short. Steps outside any window can be had by number."""
    selection = to_windows(timeline) if steps is None else _between(timeline, 0, FOR_EVER)
    numbers = None if steps is None else [(first, end or FOR_EVER) for first, end in steps]
    return replace(selection, ranks=ranks, steps=numbers)


def _leaders(timeline: Timeline) -> list[Stream]:
    """The processes whose own windows count."""
    traced = [each for each in timeline.streams if not each.is_launcher]
    return (
        [each for each in traced if each.role.kind == "rank"]
        or [each for each in traced if each.steps_done]
        or [each for each in traced if not each.is_loader_worker]
    )


def _span_of_steps(process: Stream, starts: _StepStarts, first: int, end: int | None) -> Spans:
    numbers, ticks = starts
    left = bisect.bisect_left(numbers, first)
    right = len(numbers) if end is None else bisect.bisect_left(numbers, end)
    if left >= min(right, len(numbers) - (not process.has_open_step)):
        return []
    return [(ticks[left], ticks[right] if right < len(ticks) else FOR_EVER)]


def _trimmed(process: Stream, spans: Spans) -> Spans:
    """A window of steps may record more, since a step's end can be known only afterwards."""
    windows = process.levels.step_windows
    if not (windows and process.steps_done):
        return spans
    starts, kept = process.step_starts(), []
    for span in spans:
        steps = (
            _span_of_steps(process, starts, *windows[span[0]]) if span[0] in windows else _ALWAYS
        )
        kept += common([span], steps)
    return kept


def _in_ns(process: Stream, spans: Spans) -> Spans:
    to_ns = process.clock.to_ns
    return [(to_ns(start), FOR_EVER if stop == FOR_EVER else to_ns(stop)) for start, stop in spans]


def _whole(timeline: Timeline) -> Spans:
    return [(timeline.start_ns, timeline.stop_ns or FOR_EVER)]


def _between(timeline: Timeline, start_ns: int, stop_ns: int) -> Selection:
    selected = StreamSelection(common(_whole(timeline), [(start_ns, stop_ns)]))
    return Selection({each.stream: selected for each in timeline.streams})


def _led_by(
    timeline: Timeline, tick_spans: Mapping[Stream, Spans], otherwise: tuple[int, int] = (0, 0)
) -> Selection:
    own = {p: common(_in_ns(p, spans), _whole(timeline)) for p, spans in tick_spans.items()}
    starts = [spans[0][0] for spans in own.values() if spans]
    # One that died in its window must not keep the others' open.
    stops = [
        spans[-1][1] if spans[-1][1] < FOR_EVER else process.end_ns + 1
        for process, spans in own.items()
        if spans
    ]
    hull = [(min(starts), max(stops))] if starts else common([otherwise], _whole(timeline))
    by_stream = {process.stream: process for process in timeline.streams}

    def spans_of(process: Stream | None) -> Spans:
        seen = set()
        while process and process not in own and process not in seen:
            seen.add(process)
            process = by_stream.get(process.parent_stream)
        return (own.get(process) if process else None) or hull

    streams = {
        process.stream: StreamSelection(own[process], tick_spans[process])
        if own.get(process)
        else StreamSelection(spans_of(process), is_absent=process in own)
        for process in timeline.streams
    }
    return Selection(_of_those_present(timeline, streams))


def _within(
    timeline: Timeline, selection: Selection, span: tuple[int, int]
) -> dict[str, StreamSelection]:
    streams = {
        s: old._replace(spans=common(old.spans, [span])) for s, old in selection.streams.items()
    }
    return _of_those_present(timeline, streams)


def _of_those_present(
    timeline: Timeline, streams: Mapping[str, StreamSelection]
) -> dict[str, StreamSelection]:
    return {
        process.stream: selected
        for process in timeline.streams
        if (selected := streams.get(process.stream))
        and common(selected.spans, [(process.start_ns, process.end_ns + 1)])
    }


def sampled_spans(process: Stream, selected: StreamSelection) -> Spans:
    """Where samples add to what the hook recorded."""
    if selected.is_absent:
        return selected.spans
    return common(_in_ns(process, process.levels.spans_at(LIGHT)), selected.spans)


def turned_off(process: Stream, selected: StreamSelection) -> list[Function]:
    """What light mode stopped recording, if any of the selected time was in that mode."""
    if not (process.levels.turned_off and sampled_spans(process, selected)):
        return []
    functions = process.functions()
    off = (functions[i] for i in process.levels.turned_off if 0 < i < len(functions))
    return [function for function in off if not function.is_distprofs]


def windows_of(process: Stream, selected: StreamSelection) -> Spans:
    """The selected time in which the stream was there, after distprof's start, or else a moment."""
    changes = process.levels.changes
    start_ns = process.clock.to_ns(changes[0][0]) if changes else process.start_ns
    moment_ns = max(selected.spans[0][0], min(start_ns, process.end_ns))
    return common(selected.spans, [(start_ns, process.end_ns)]) or [(moment_ns, moment_ns)]
