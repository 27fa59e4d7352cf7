"""A second look at a process's calls: those of a few functions, or those within some stretches."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from distprof.model.arrays import Rows
from distprof.model.process import Process
from distprof.readers import _reader
from distprof.readers.functions import Function

# `depth` and `self` are as if there were no other functions than the chosen.
CALL = np.dtype([(name, "i8") for name in ("start", "end", "thread", "function", "depth", "self")])

# As in csrc/reader/aggregate/calls_within.h.
STRETCH = np.dtype([(name, "<i8") for name in ("thread", "start", "end", "group")])
SUM = np.dtype(
    [(name, "<i8") for name in ("group", "function", "owner", "calls", "ns", "first", "last")]
)
ANY_THREAD = -1
SUMMED, OWNER, OWNERLESS, _HIDES_CALLEES = 1, 2, 4, 8


def calls_of(process: Process, chosen: Sequence[Function]) -> Rows:
    """Of CALL, each after its caller. `function` is a place among those that are given."""
    places = {function: place for place, function in enumerate(chosen)}
    found = []
    for part in process.parts:
        functions = part.functions()
        treatments = bytes(
            _reader.HIDE * (each not in places) | _reader.HIDE_CALLEES * each.hides_callees
            for each in functions
        )
        sink = _reader.CallRows(treatments, part.start_ns, (part.start_ns, part.stop_ns), 0)
        part.feed_calls(sink, process.main_tid)
        starts, lengths, selves, names, threads, depths, _ = sink.take_columns()
        rows = np.zeros(len(np.frombuffer(starts, np.int64)), CALL)
        rows["start"] = np.frombuffer(starts, np.int64)
        rows["end"] = rows["start"] + np.frombuffer(lengths, np.int64)
        rows["self"] = np.frombuffer(selves, np.int64)
        rows["thread"], rows["depth"] = (np.frombuffer(b, np.uint32) for b in (threads, depths))
        by_name_id = np.array([places.get(each, -1) for each in functions])
        rows["function"] = by_name_id[np.frombuffer(names, np.uint32)]
        found.append(rows)
    return found[0] if len(found) == 1 else np.concatenate(found)


def calls_within(
    process: Process, stretches: Rows, roles_of: Callable[[Function], int]
) -> tuple[list[Function], Rows]:
    """Of SUM, for those of STRETCH. Its `function` and `owner` are places in the list."""
    sink = _reader.CallsWithin(stretches.tobytes())
    places: dict[Function, int] = {}
    for part in process.parts:
        by_name_id = []
        for function in part.functions():
            is_hidden = function.is_distprofs
            roles = _HIDES_CALLEES * function.hides_callees if is_hidden else roles_of(function)
            by_name_id.append((places.setdefault(function, len(places)) if roles else 0, roles))
        sink.set_functions(np.array(by_name_id, np.int32).tobytes())
        part.feed_calls(sink, process.main_tid)
    return list(places), np.frombuffer(sink.sums(), SUM)
