"""What one process does over and over: its steps, its spans and its handlers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distprof.analysis.profile.job import Job
from distprof.analysis.speed.latencies import names
from distprof.analysis.speed.latency_figures import Unit
from distprof.model import Function
from distprof.model.arrays import Floats, Integers, Mask, Rows
from distprof.model.call_sums import TOTALS
from distprof.model.chosen_calls import ANY_THREAD, calls_of
from distprof.model.process import Process
from distprof.model.spans import NamedSpans

FEWEST_MARKED, _FEWEST_CALLS = 5, 10
_MOST_SPAN_NAMES, _MOST_HANDLERS, _MOST_CALLS = 16, 8, 1_000_000
_SHORTEST_MEAN_NS, _LEAST_TOTAL_NS = 50_000, 10_000_000
_LEAST_SHARE_OF_LONGEST = 0.01
_WAITING_SHARE, _ONLY_WAITING_SHARE = 0.25, 0.9
_SLOP_NS = 1000


class Series(NamedTuple):
    name: str
    unit: Unit
    starts: Integers  # In order.
    ends: Integers
    threads: Integers  # ANY_THREAD where it is not known, or they are several.
    function: Function | None = None  # Whose calls they are, or which holds the loop.

    @property
    def lengths(self) -> Integers:
        return self.ends - self.starts

    @property
    def overlaps(self) -> bool:
        """Whether several share a thread at once, as an event loop's requests do."""
        order = np.lexsort([self.starts, self.threads])
        is_same = np.diff(self.threads[order]) == 0
        return bool((is_same & (self.starts[order][1:] < self.ends[order][:-1])).any())


def series_of(job: Job, process: Process) -> list[Series]:
    """Those that would best explain a slow request or step come first."""
    profile, steps = job.profile(process), list(_steps(job, process))
    others = _longest(_spans(job, process), _MOST_SPAN_NAMES)
    # A training job repeats its steps, and is spared another pass over its calls.
    if profile.serves or not (len(process.steps) and (profile.trains or job.has_ranks)):
        others += _longest(_handlers(job, process), _MOST_HANDLERS, _LEAST_SHARE_OF_LONGEST)
    # A server's step also holds the time between two requests.
    return others + steps if profile.serves else steps + others


def totals_of(job: Job, process: Process) -> tuple[Counter[Function], Counter[Function]]:
    """The calls and the time of each function that has any time to speak of."""
    profile, calls, times = job.profile(process), Counter[Function](), Counter[Function]()
    totals = profile.totals[:, [TOTALS.index("calls"), TOTALS.index("total")]]
    for index in np.flatnonzero(totals[:, 1] >= _LEAST_TOTAL_NS).tolist():
        calls[profile.functions[index]] += int(totals[index, 0])
        times[profile.functions[index]] += int(totals[index, 1])
    return calls, times


def _longest(series: Iterator[Series], most: int, least_share: float = 0) -> list[Series]:
    found = sorted(series, key=lambda each: (-each.lengths.sum(), each.name))[:most]
    return [each for each in found if each.lengths.sum() >= least_share * found[0].lengths.sum()]


def _series(name: str, unit: Unit, rows: Rows, function: Function | None = None) -> Series:
    rows = rows[np.argsort(rows["start"], kind="stable")]
    return Series(name, unit, rows["start"], rows["end"], rows["thread"].astype(np.int64), function)


def _steps(job: Job, process: Process) -> Iterator[Series]:
    if len(steps := job.steady_steps(process)):
        tid = job.profile(process).main_tid
        threads = np.full(len(steps), ANY_THREAD if tid is None else tid)
        yield Series("step", "step", steps[:, 1], steps[:, 2], threads)


def _spans(job: Job, process: Process) -> Iterator[Series]:
    profile = job.profile(process)
    marked = profile.spans._replace(
        rows=profile.spans.rows[_are_whole(process, profile.spans.rows)]
    )
    # Decoding a recording's operators takes a while, and its calls tell whether that is needed.
    parts = process.parts if not job.has_recordings or _opens_ranges(job, process) else ()
    ranges = (part.ranges(names.is_programs_range, process.main_tid) for part in parts)
    texts, rows = NamedSpans.joined([marked, *ranges])
    times = np.bincount(rows["name"], rows["end"] - rows["start"], len(texts))
    is_repeated = np.bincount(rows["name"], minlength=len(texts)) >= FEWEST_MARKED
    numbers = np.flatnonzero(is_repeated)
    for number in numbers[np.argsort(-times[numbers])][:_MOST_SPAN_NAMES].tolist():
        series = _series(texts[number], "span", rows[rows["name"] == number])
        # An export puts one that does not nest among the calls on a track of its own.
        is_known = np.isin(series.threads, list(profile.threads))
        yield series._replace(threads=np.where(is_known, series.threads, ANY_THREAD))


def _opens_ranges(job: Job, process: Process) -> bool:
    profile = job.profile(process)
    calls = profile.totals[:, TOTALS.index("calls")]
    ran = np.flatnonzero(calls >= FEWEST_MARKED)
    counts = [names.own_ranges_in(profile.functions[index]) for index in ran.tolist()]
    return bool(calls[ran] @ np.array(counts, np.int64) >= FEWEST_MARKED)


def _are_whole(process: Process, rows: Rows) -> Mask:
    """One that reaches the edge of a window was cut there."""
    starts, stops = np.sort(process.windows, axis=0).T
    places = np.searchsorted(starts + _SLOP_NS, rows["start"]) - 1
    found: Mask = (places >= 0) & (rows["end"] < stops[places] - _SLOP_NS)
    return found


def _handlers(job: Job, process: Process) -> Iterator[Series]:
    """The outermost of the program's functions that are called again and again."""
    if not (chosen := _candidates(job, process)):
        return
    calls, serves = calls_of(process, chosen), job.profile(process).serves
    is_wait = np.array([names.blocks(f) or _is_for_waiting(f) for f in chosen])[calls["function"]]
    outer, inner = (_waiting_shares(calls, is_wait, depth) for depth in (0, 1))
    # One that also waits for the next request hides the length of what it then calls.
    is_handler = (calls["depth"] == 0) & (serves | (outer < _ONLY_WAITING_SHARE))
    is_in_wait = is_wait[_callers(calls, 0)] | (outer >= _WAITING_SHARE)
    is_handler |= (calls["depth"] == 1) & is_in_wait & (inner < _ONLY_WAITING_SHARE)
    is_handler &= ~is_wait & _are_whole(process, calls)
    for number, function in enumerate(chosen):
        rows = calls[is_handler & (calls["function"] == number)]
        if len(rows) < _FEWEST_CALLS:
            continue
        if not names.runs_model(function):
            yield _series(
                function.label, "turn" if function.is_generator else "call", rows, function
            )
        elif not len(process.steps):
            yield from _passes(job, process, rows[rows["depth"] == 0])


def _callers(calls: Rows, depth: int) -> Integers:
    """For each call, the place of the one around it at that depth, or else its own."""
    return np.maximum.accumulate(np.arange(len(calls)) * (calls["depth"] <= depth))


def _waiting_shares(calls: Rows, is_wait: Mask, depth: int) -> Floats:
    """For each call, how much the function around it at that depth waits, over all its calls."""
    around = calls["function"][_callers(calls, depth)]
    times = calls["self"] * (calls["depth"] >= depth)
    waits, totals = (np.bincount(around, each) for each in (times * is_wait, times))
    shares: Floats = (waits / totals.clip(1))[around]
    return shares


def _is_for_waiting(function: Function) -> bool:
    return names.is_programs(function) and names.is_named_for_waiting(function.qualified_name)


def _candidates(job: Job, process: Process) -> list[Function]:
    """With the calls of a model, and the waits. There are none if those would be all."""
    calls, times = totals_of(job, process)
    chosen, room = [], _MOST_CALLS
    for function in sorted(times, key=lambda each: (-times[each], each.label)):
        count = calls[function]
        is_own = function.category == "python" and names.is_programs(function)
        is_often = _FEWEST_CALLS <= count <= min(room, times[function] / _SHORTEST_MEAN_NS)
        if is_often and (is_own or names.runs_model(function) or names.blocks(function)):
            chosen.append(function)
            room -= count
    return [] if all(map(names.blocks, chosen)) else chosen


def _passes(job: Job, process: Process, calls: Rows) -> Iterator[Series]:
    """Of a loop that calls a model itself: from the end of one call to the end of the next."""
    if len(np.unique(calls["thread"])) != 1:
        return
    lengths = calls["end"] - calls["start"]
    calls = calls[lengths >= np.percentile(lengths, 75) / 10]  # A loss is a module too.
    if len(calls) <= _FEWEST_CALLS:
        return
    thread = job.profile(process).threads[int(calls["thread"][0])]
    holder = thread.caller_of_stage_at((calls["start"] + calls["end"]) // 2)
    name = f"loop in {holder.label}" if holder else "loop"
    yield Series(name, "pass", calls["end"][:-1], calls["end"][1:], calls["thread"][1:], holder)
