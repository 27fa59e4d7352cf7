"""What the slowest of a series called that the usual ones did not.

A busy machine makes any call long, but it makes no call that was not there. So a length alone is
evidence only where nearly all the slow ones have it in one function that is otherwise short.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distprof.analysis.profile.job import Job
from distprof.analysis.speed.latencies import names
from distprof.analysis.speed.latencies.series import Series, totals_of
from distprof.analysis.speed.latencies.slowest import FEWEST_SLOW, Slowest
from distprof.analysis.speed.latency_figures import Difference
from distprof.analysis.speed.libraries import OUTER_NAMES
from distprof.model import Function, chosen_calls
from distprof.model.arrays import Floats, Integers, Mask, Rows
from distprof.model.call_sums import TOTALS
from distprof.model.process import Process

_SHARE_OF_EXCESS, _LARGEST_SHARE_OF_SERIES, _WARM_UP_SHARE = 0.5, 0.15, 0.1
_MORE_CALLS_FACTOR, _LIKE_CALL_FACTOR, _MORE_MODEL_FACTOR = 4, 3, 1.5
_FEWEST_POLLS = 3
# For a function that only took longer.
_FEWEST_LONGER, _LEAST_LONGER_NS, _NEARLY_ALL, _LARGEST_USUAL_SHARE = 3, 50_000_000, 0.75, 0.15
_LEAST_LONGER_FACTOR = 20


class Found(NamedTuple):
    function: Function
    owner: Function | None  # For a library's: the program's that called it.
    difference: Difference
    hits: Integers  # The places in the series of the slow ones that it explains.
    added_ns: Floats  # To each.
    spans: Integers  # In each: from its first call's start to its last one's end.
    calls: tuple[float, float]  # In a slow one, and in a usual one.


def differences_of(job: Job, process: Process, series: Series, slowest: Slowest) -> list[Found]:
    """Costliest first. No two explain the same slow ones."""
    functions, rows = _calls_in(job, process, series, slowest)
    if not rows["group"].any():
        return []
    sums = _Sums(job, process, series, slowest, functions, rows)
    found: list[Found] = []
    is_left = np.ones(len(slowest.slow), bool)
    for difference, is_hit in sums.tests():
        while each := sums.best(difference, is_hit & is_left[sums.items]):
            is_left[np.searchsorted(slowest.slow, each.hits)] = False
            found += [each] if _is_now_and_then(each.hits, len(series.starts)) else []
    return sorted(found, key=lambda each: -each.added_ns.sum())


def _is_now_and_then(hits: Integers, count: int) -> bool:
    """Otherwise it is the usual work, a cache that fills at the start, or a change of level."""
    is_to_the_end = hits[0] + len(hits) >= count - 1
    is_rare = len(hits) <= _LARGEST_SHARE_OF_SERIES * count
    return bool(is_rare and hits[-1] >= _WARM_UP_SHARE * count and not is_to_the_end)


class _Sums:
    """A row for each function in each slow one, beside what the usual ones have of it."""

    def __init__(
        self,
        job: Job,
        process: Process,
        series: Series,
        slowest: Slowest,
        functions: list[Function],
        sums: Rows,
    ) -> None:
        self._job, self._process, self._series, self._slowest = job, process, series, slowest
        self._profile, self._functions = job.profile(process), functions
        _, keys = np.unique(sums["function"] << 32 | sums["owner"] + 1, return_inverse=True)
        is_slow = sums["group"] > 0
        self._rows, self._keys = sums[is_slow], keys[is_slow]
        self.items: Integers = self._rows["group"] - 1
        self._all_usual_calls, usual_ns = (
            np.bincount(keys, sums[column] * ~is_slow)[self._keys] for column in ("calls", "ns")
        )
        self._usual_calls = self._all_usual_calls / len(slowest.usual)
        self._usual_ns = usual_ns / len(slowest.usual)
        self._excess_ns = slowest.excess_ns[self.items]
        self._is_own = self._are(names.is_programs)
        self._times = self._rows["ns"].astype(float)
        if series.unit == "span":  # A coroutine waits between its turns, and a span goes on.
            is_awaited = self._is_own & self._are(lambda each: each.is_generator)
            self._times[is_awaited] = (self._rows["last"] - self._rows["first"])[is_awaited]
        # These times hold the tracer's own, and the lengths do not.
        lengths = self._excess_ns + slowest.usual_ns
        added_ns = np.minimum(self._times, lengths) - self._usual_ns
        self._added_ns = np.minimum(added_ns, self._excess_ns)  # It may replace other work.

    def tests(self) -> list[tuple[Difference, Mask]]:
        """The rows that could explain their slow one, for each kind of evidence. Surest first."""
        rows, series, profile = self._rows, self._series, self._profile
        is_large = self._added_ns >= _SHARE_OF_EXCESS * self._excess_ns
        is_large &= self._are(
            lambda f: f != series.function and f.qualified_name not in OUTER_NAMES
        )
        is_large &= ~self._in_item_with(self._is_other_work())
        is_wait = self._in_item_with(is_large & self._is_wait())
        if not profile.trains:
            is_named = self._are(lambda each: names.is_named_for_waiting(each.qualified_name))
            is_large &= ~self._in_item_with(is_large & is_named & self._is_own)

        # Most of its calls made something slow. Noise in a rare but quick function does not.
        is_only = is_large & (self._is_own | ~is_wait) & (self._usual_calls < 1 / 2)
        is_only &= self._by_key(rows["calls"] * is_only) >= self._other_calls(is_only)
        tests: list[tuple[Difference, Mask]] = [("only", is_only)]

        is_request = series.unit == "span" or (profile.serves and series.unit == "call")
        if not (is_request or (series.unit == "step" and profile.trains)) or series.overlaps:
            return tests
        is_large &= ~is_wait & (self._usual_calls >= 1 / 2)
        is_more = is_large & (rows["calls"] >= _MORE_CALLS_FACTOR * self._usual_calls.clip(1))
        is_more &= (
            rows["ns"] * self._usual_calls <= _LIKE_CALL_FACTOR * self._usual_ns * rows["calls"]
        )
        tests.append(("more often", is_more))
        # With a GPU, the host waits in whichever function happens to synchronise.
        if (profile.trains or profile.serves) and not uses_device(self._process):
            tests.append(("longer", is_large & self._is_longer()))
        return tests

    def best(self, difference: Difference, is_hit: Mask) -> Found | None:
        is_hit = is_hit & (self._by_key(is_hit) >= FEWEST_SLOW)
        if not is_hit.any():
            return None
        # A function of the program's says more than what it calls, or than a wrapper around it.
        added = self._by_key(self._added_ns * is_hit) * is_hit
        is_close = added >= _NEARLY_ALL * added.max()
        is_close = is_close & self._is_own if (is_close & self._is_own).any() else is_close
        # Of those that were not there, the outermost. Of those that took longer, the innermost.
        close = np.flatnonzero(is_close)  # A call's row comes after those of its callees.
        outwards = close[np.argsort(self._by_key(self._times * is_hit)[close], kind="stable")]
        is_hit &= self._keys == self._keys[outwards[0 if difference == "longer" else -1]]
        places = np.flatnonzero(is_hit)[np.argsort(self.items[is_hit])]
        rows = self._rows[places]
        return Found(
            self._functions[rows["function"][0]],
            self._functions[rows["owner"][0]] if rows["owner"][0] >= 0 else None,
            difference,
            self._slowest.slow[self.items[places]],
            self._added_ns[places],
            np.column_stack([rows["first"], rows["last"]]),
            (float(np.median(rows["calls"])), float(self._usual_calls[places[0]])),
        )

    def _other_calls(self, is_hit: Mask) -> Floats:
        """Of each row's function, outside those rows."""
        in_slow = self._by_key(self._rows["calls"] * ~is_hit)
        if not self._series.overlaps:
            return self._all_usual_calls + in_slow
        # One call is then within every request that it held up, or that was open at the time.
        calls = self._profile.totals[:, TOTALS.index("calls")]
        by_function = dict(zip(self._profile.functions, calls.tolist(), strict=True))
        totals = np.array([by_function.get(each, 0) for each in self._functions])
        found: Floats = totals[self._rows["function"]] - self._by_key(self._rows["calls"] * is_hit)
        return np.minimum(found, self._all_usual_calls + in_slow)

    def _is_other_work(self) -> Mask:
        """Validation among training steps, or inference among health checks, is no fault."""
        is_long = self._times >= _SHARE_OF_EXCESS * self._excess_ns
        # The model may be the least of a validation's time, as when its workers start anew.
        is_named = self._in_item_with(is_long & self._are(names.evaluates)) & self._profile.trains
        is_model = self._are(names.runs_model) & (is_long | is_named)
        if self._profile.trains:
            is_model &= self._rows["calls"] >= _MORE_MODEL_FACTOR * self._usual_calls
        else:
            is_model &= self._usual_calls[self._are(names.runs_model)].max(initial=0) < 1 / 2
        found: Mask = is_model
        return found

    def _is_wait(self) -> Mask:
        """A loop sleeps to keep a pace or to poll. Within a request, one sleep stands for work."""
        is_wait = self._are(names.blocks)
        if not self._profile.trains:
            is_in_loop = self._series.unit in ("step", "pass", "turn")
            polls = self._rows["calls"] >= _FEWEST_POLLS * self._owners_calls().clip(1)
            is_wait |= self._are(names.sleeps) & (is_in_loop | polls)
        return is_wait

    def _owners_calls(self) -> Integers:
        """In the same slow one."""
        own, wanted = (self.items << 32 | self._rows[each] + 1 for each in ("function", "owner"))
        order = np.argsort(own)
        places = order[np.searchsorted(own[order], wanted).clip(max=len(own) - 1)]
        calls: Integers = self._rows["calls"][places] * (own[places] == wanted)
        return calls

    def _is_longer(self) -> Mask:
        is_longer = self._is_own & self._are(lambda each: not each.is_generator)
        is_longer &= self._usual_ns <= _LARGEST_USUAL_SHARE * self._slowest.usual_ns
        is_longer &= self._times >= _LEAST_LONGER_FACTOR * self._usual_ns
        is_longer &= self._added_ns >= np.maximum(_NEARLY_ALL * self._excess_ns, _LEAST_LONGER_NS)
        if self._series.unit == "step":
            is_steady = self._process.steps[:, 0] >= self._job.first_steady_step
            waits = self._process.core_waits[is_steady][self._slowest.slow][self.items]
            is_longer &= (waits >= 0) & (waits < (1 - _NEARLY_ALL) * self._excess_ns)
        else:  # Only a step has the time without a core, which would look the same as work.
            is_long = self._added_ns >= _NEARLY_ALL * self._excess_ns
            is_longer &= self._in_item_with(self._are(names.sleeps) & is_long)
        as_slow = (self._slowest.excess_ns >= _LEAST_LONGER_NS).sum()
        found: Mask = is_longer & (
            self._by_key(is_longer) >= max(_FEWEST_LONGER, _NEARLY_ALL * as_slow)
        )
        return found

    def _are(self, test: Callable[[Function], bool]) -> Mask:
        numbers, places = np.unique(self._rows["function"], return_inverse=True)
        return np.array([test(self._functions[n]) for n in numbers.tolist()], bool)[places]

    def _by_key(self, values: Rows) -> Floats:
        """For each row, the sum over those of its function."""
        return np.bincount(self._keys, values).astype(float)[self._keys]

    def _in_item_with(self, mask: Mask) -> Mask:
        return np.isin(self.items, self.items[mask])


def uses_device(process: Process) -> bool:
    return len(process.gpu_parts()) > 0 or process.has_kernels


def _calls_in(
    job: Job, process: Process, series: Series, slowest: Slowest
) -> tuple[list[Function], Rows]:
    """Group 0 is all the usual ones, and each slow one has the next."""
    places = np.concatenate([slowest.usual, slowest.slow])
    stretches = np.zeros(len(places), chosen_calls.STRETCH)
    stretches["start"], stretches["end"] = series.starts[places], series.ends[places]
    stretches["thread"] = series.threads[places]
    stretches["group"][len(slowest.usual) :] = np.arange(len(slowest.slow)) + 1
    _, times = totals_of(job, process)

    def roles_of(function: Function) -> int:
        is_own = names.is_programs(function)
        roles = chosen_calls.SUMMED * (function in times or (is_own and function.is_generator))
        if is_own:
            return roles | chosen_calls.OWNER | chosen_calls.OWNERLESS
        return roles | chosen_calls.OWNERLESS * (function.category == "gc")

    return chosen_calls.calls_within(process, stretches, roles_of)
