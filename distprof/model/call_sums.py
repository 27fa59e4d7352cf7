"""A process's calls summed by function, and each thread reduced to what it was doing when."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from distprof.model.arrays import Integers, Rows
from distprof.model.events import Events
from distprof.model.overhead import Overhead
from distprof.model.parts import Instants, Losses, Part
from distprof.model.spans import SPAN, NamedSpans
from distprof.readers import _reader
from distprof.readers.event_costs import EventCosts
from distprof.readers.functions import Function, decode_text

# Segment and Total in csrc/reader/aggregate/aggregate.h.
SEGMENT = np.dtype(
    [
        ("start", "<i8"),
        ("function", "<i4"),
        ("stage", "u1"),
        ("state", "u1"),
        ("reserved", "V2"),
        ("stage_caller", "<i8"),
    ]
)
TOTALS = (
    *("calls", "total", "self"),
    *("steady_calls", "steady_total", "steady_self"),
    *("idle", "steady_idle"),
)
_PLAIN_CLASS = bytes(4)


class CallSums(NamedTuple):
    """The totals and the tree are without the overhead. The segments keep the measured times."""

    functions: list[Function]
    totals: Integers  # A row for each function, and a column for each of TOTALS.
    tree: Integers  # A row for each path of calls: its parent, function and steady total time.
    segments: dict[int, Rows]  # By thread.
    overhead: Overhead
    steady_calls_by_thread: dict[int, int]
    instants: Instants
    losses: Losses
    spans: NamedSpans


def sum_calls(
    parts: Sequence[Part],
    classify: Callable[[Sequence[Function]], list[bytes]],
    steady: tuple[int, int],
    has_tree: bool,
    instant_name: str,
) -> CallSums:
    span = parts[0].start_ns, max(part.stop_ns for part in parts)
    covered_ns = sum(stop - start for part in parts for start, stop in part.windows)
    sums = _reader.Aggregate(span, steady, min(covered_ns, 2**62), has_tree, instant_name)
    functions: list[Function] = []
    indexes: dict[Function, int] = {}
    instants: Instants = []
    losses, spans = Losses(), []
    costs = EventCosts.typical([each for part in parts for each in part.event_costs])
    for part in parts:
        new, by_name_id = part.functions(), []
        if len(parts) > 1:  # Each part numbers its functions anew.
            by_name_id = [indexes.setdefault(function, len(indexes)) for function in new]
            new = list(indexes)[len(functions) :]
        functions += new
        sums.add_functions(b"".join(classify(new)), by_name_id)
        sums.set_call_costs(costs.of_each(functions))
        if costs.operator:
            sums.set_operators(part.operator_starts(parts[0].main_tid), costs.operator)
        instants += part.sum_calls(sums, instant_name, parts[0].main_tid, losses)
        spans.append(part.spans(parts[0].main_tid))
    rows, names = sums.take_spans()
    spans.append(NamedSpans([*map(decode_text, names)], np.frombuffer(rows, SPAN)))
    return CallSums(
        functions,
        _totals_of(sums),
        np.frombuffer(sums.tree(), np.int64).reshape(-1, 3),
        {tid: np.frombuffer(data, SEGMENT) for tid, data in sums.segments().items()},
        Overhead(sums.take_overheads()),
        sums.steady_calls_by_thread,
        instants + sums.instants(),
        losses,
        NamedSpans.joined(spans),
    )


def sum_events(events: Events, span: tuple[int, int], steady: tuple[int, int]) -> Integers:
    """A row of TOTALS for each of their labels. A device may work on after the span."""
    stop_ns = max(span[1], events.chosen().span()[1])
    sums = _reader.Aggregate((span[0], stop_ns), steady, 0, False, "")
    sums.add_functions(_PLAIN_CLASS * (len(events.labels) + 1), [])
    events.chosen().feed(sums, range(len(events.tracks)))
    return _totals_of(sums)[1:]


def _totals_of(sums: _reader.Aggregate) -> Integers:
    return np.frombuffer(sums.totals(), np.int64).reshape(-1, len(TOTALS))
