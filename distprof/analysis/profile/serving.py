"""A server's work passes from thread to thread, and between requests it has none."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from distprof.analysis.profile.classify import Stage, State
from distprof.analysis.profile.intervals import edges_of
from distprof.analysis.profile.threads import Overhead
from distprof.model import Function
from distprof.model.arrays import Integers, Mask, Rows
from distprof.model.call_sums import SEGMENT

# Each runs once for each connection, or for each turn of an event loop.
_LISTENER = re.compile(
    r"socketserver\.py:.*_handle_request_noblock$|asyncio/base_events\.py:.*_run_once$"
    r"|socket\.py:(socket\.)?accept$|grpc/_server\.py:_process_event_and_continue$"
)
_FEWEST_TURNS = 10
_LARGEST_SHARE_OF_MAIN = 0.1


def trains(segments: Rows) -> bool:
    """Importing torch.optim is no step of an optimizer."""
    return bool(((segments["stage"] >= Stage.BACKWARD) & (segments["state"] != State.IMPORT)).any())


def listens(functions: Sequence[Function], calls: Integers) -> bool:
    """A notebook's event loop waits for cells, and those are the program."""
    if any(each.short_file.startswith("ipykernel/") for each in functions):
        return False
    repeated = (functions[index] for index in np.flatnonzero(calls >= _FEWEST_TURNS).tolist())
    return any(_LISTENER.match(f"{each.short_file}:{each.qualified_name}") for each in repeated)


def workers_among(threads: Mapping[int, Rows], main_tid: int, needs_model: bool) -> list[int]:
    """The threads that do the work, if the main one leaves it to several others."""
    times = {tid: _time_where(own, own["stage"] == Stage.FORWARD) for tid, own in threads.items()}
    if not (needs_model or any(times.values())):
        times = {tid: _time_where(own, _runs_own_code(own)) for tid, own in threads.items()}
    workers = [tid for tid, time_ns in times.items() if time_ns and tid != main_tid]
    is_left = times.get(main_tid, 0) <= _LARGEST_SHARE_OF_MAIN * sum(times.values())
    return workers if is_left and len(workers) > 1 else []


def busy_span(segments: Rows) -> tuple[int, int] | None:
    """From its first work to its last, which leaves out the imports before a model's first call."""
    for mask in (segments["stage"] == Stage.FORWARD, _runs_own_code(segments)):
        if len(places := np.flatnonzero(mask[:-1])):
            return int(segments["start"][places[0]]), int(segments["start"][places[-1] + 1])
    return None


def as_one_thread(
    threads: Mapping[int, Rows],
    overhead_of: Callable[[int, Integers, Integers], Integers],
    span: tuple[int, int],
) -> tuple[Rows, Overhead]:
    """It runs the model whenever any of them does, and waits only while none of them works."""
    pieces, ends, overheads = [], [], []
    for tid, own in threads.items():
        is_busy = _is_busy(own)[:-1]
        pieces.append(own[:-1][is_busy])
        ends.append(own["start"][1:][is_busy])
        overheads.append(overhead_of(tid, pieces[-1]["start"], ends[-1]))
    busy, stops = np.concatenate(pieces), np.concatenate(ends)
    shares = np.concatenate(overheads) / (stops - busy["start"]).clip(1)

    edges = edges_of(busy["start"], stops, np.array(span))
    chosen = np.full(len(edges), -1)
    for is_of_rank in (busy["stage"] == Stage.OTHER, busy["stage"] != Stage.OTHER):
        places = np.flatnonzero(is_of_rank)
        found = _covering(busy["start"][places], stops[places], edges)
        chosen[found >= 0] = places[found[found >= 0]]

    waiting = np.array([(0, -1, Stage.OTHER, State.WAITING, b"", -1)], SEGMENT)
    segments = np.concatenate([busy, waiting])[chosen]
    segments["start"], segments["state"][-1] = edges, State.RUNNING
    sums = np.append(0, np.cumsum(np.diff(edges) * np.append(shares, 0)[chosen[:-1]]))
    kept = segments[np.append(True, np.diff(chosen) != 0) | (edges == edges[-1])]
    return kept, functools.partial(_rise, int(edges[0]), (edges - edges[0]).astype(float), sums)


def _covering(starts: Integers, ends: Integers, times: Integers) -> Integers:
    """For each time, the place of a stretch that it is in, or -1."""
    if not len(starts):
        return np.full(len(times), -1)
    order = np.argsort(starts, kind="stable")
    reach = np.maximum.accumulate(ends[order])
    longest = np.maximum.accumulate(np.arange(len(order)) * (ends[order] == reach))
    begun = np.searchsorted(starts[order], times, "right") - 1
    return np.where((begun >= 0) & (reach[begun] > times), order[longest[begun]], -1)


def _rise(origin: int, times: Rows, sums: Rows, starts: Integers, ends: Integers) -> Integers:
    before, after = (np.interp(each - origin, times, sums) for each in (starts, ends))
    found: Integers = (after - before).clip(0).astype(np.int64)
    return found


def _is_busy(segments: Rows) -> Mask:
    """A thread that is outside the program's functions may be blocked on its socket."""
    is_known = (segments["function"] >= 0) | (segments["stage"] > 0) | (segments["state"] > 0)
    found: Mask = is_known & (segments["state"] != State.WAITING)
    return found


def _runs_own_code(segments: Rows) -> Mask:
    found: Mask = (segments["function"] >= 0) & (segments["state"] == State.RUNNING)
    return found


def _time_where(segments: Rows, mask: Mask) -> int:
    return int(np.diff(segments["start"])[mask[:-1]].sum())
