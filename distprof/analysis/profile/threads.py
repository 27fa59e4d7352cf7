"""What one thread was doing when."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distprof.analysis.profile.classify import Stage, State
from distprof.model import Function
from distprof.model.arrays import Integers, Mask, Rows

# The tracer's own time within each stretch, given their starts and ends.
Overhead = Callable[[Integers, Integers], Integers]


class Doing(NamedTuple):
    """It is the same on every rank."""

    function: Function | None  # The innermost of the program's own.
    stage: Stage
    state: State


def _answerable(segments: Rows) -> Integers:
    """A function that runs the model only now and then, as validation does, answers for it."""
    functions: Integers = segments["function"].astype(np.int64)
    is_forward = segments["stage"] == Stage.FORWARD
    callers = segments["stage_caller"][is_forward]
    rounds = np.cumsum(segments["stage"] == Stage.BACKWARD)[is_forward]
    round_count = len(np.unique(rounds))
    for caller in np.unique(callers[callers >= 0]).tolist():
        if len(np.unique(rounds[callers == caller])) <= round_count // 2:
            functions[is_forward & (segments["stage_caller"] == caller)] = caller
    return functions


class ThreadProfile:
    def __init__(self, segments: Rows, functions: list[Function], overhead: Overhead) -> None:
        self._functions, self.overhead = functions, overhead
        self.edges: Integers = segments["start"]
        self.stages, self.states = segments["stage"][:-1], segments["state"][:-1]
        self._stage_callers = segments["stage_caller"]
        self._codes = (_answerable(segments[:-1]) + 1) << 16
        self._codes |= self.stages.astype(np.int64) << 8 | self.states
        self._padded_codes: Integers = np.concatenate([[0], self._codes, [0]])

    def time_where(self, mask: Mask, starts: Integers, ends: Integers) -> Integers:
        """For each stretch, the time in the segments that the mask picks."""
        if not mask.any():
            return np.zeros(len(starts), np.int64)
        sums = np.concatenate([[0], np.cumsum(np.diff(self.edges) * mask)])
        origin = self.edges[0]  # A float cannot hold Unix nanoseconds.
        before, after = (np.interp(t - origin, self.edges - origin, sums) for t in (starts, ends))
        times: Integers = np.maximum(after - before, 0).astype(np.int64)
        return times

    def doings(self, starts: Integers, ends: Integers) -> dict[Doing, int]:
        """The time of each within these stretches, which are in order and apart. Longest first."""
        if not len(starts) or len(self.edges) < 2:
            return {}
        bounds, origin = np.c_[starts, ends].ravel(), starts[0]
        covered = np.concatenate(
            [[0], np.cumsum(np.diff(bounds) * (np.arange(1, len(bounds)) % 2))]
        )
        times = np.diff(np.interp(self.edges - origin, bounds - origin, covered))
        # Each segment loses the tracer's share of it.
        lengths = np.diff(self.edges)
        times *= 1 - self.overhead(self.edges[:-1], self.edges[1:]) / lengths.clip(1)
        codes, positions = np.unique(self._codes, return_inverse=True)
        found: dict[Doing, int] = {}
        for code, time in zip(codes.tolist(), np.bincount(positions, times).tolist(), strict=True):
            if code and time >= 1:
                found[self._doing(code)] = found.get(self._doing(code), 0) + int(time)
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    def stretches_doing(self, test: Callable[[Doing], bool]) -> Integers:
        codes = [code for code in np.unique(self._codes).tolist() if test(self._doing(code))]
        return self.stretches(np.isin(self._codes, codes))

    def stretches_in(self, function: Function | None) -> Integers:
        return self.stretches_doing(lambda doing: doing.function == function)

    def length_of(self, start_ns: int, stop_ns: int) -> int:
        """Of its time within any call, without the tracer's."""
        return sum(self.doings(np.array([start_ns]), np.array([stop_ns])).values())

    def stretches(self, mask: Mask) -> Integers:
        """The unbroken ones of the segments that the mask picks."""
        is_in = np.concatenate([[False], mask, [False]])
        found: Integers = self.edges[np.flatnonzero(np.diff(is_in))].reshape(-1, 2)
        return found

    def has_moved_on(self, times: Integers, within_ns: int) -> Mask:
        """Whether it began something else in the moments before each time."""
        moved: Mask = np.searchsorted(self.edges, times - within_ns) < np.searchsorted(
            self.edges, times, side="right"
        )
        return moved

    def segment_starts(self, times: Integers) -> Integers:
        return np.minimum(self.edges[np.searchsorted(self.edges[1:], times, "right")], times)

    def segment_ends(self, times: Integers) -> Integers:
        places = np.searchsorted(self.edges[:-1], times, "right")
        return np.maximum(self.edges[places], times)

    def stay_around(self, times: Integers) -> tuple[Integers, Integers]:
        """When it came to the function and stage that it is in at each, and when it left."""
        changes = self.edges[np.diff(self._padded_codes >> 8) != 0]
        places = np.searchsorted(changes, times, "right")
        padded = (
            np.concatenate([self.edges[:1], changes, self.edges[-1:]])
            if len(changes)
            else np.zeros(2, np.int64)
        )
        return np.minimum(padded[places], times), np.maximum(padded[places + 1], times)

    def stages_at(self, times: Integers) -> Integers:
        return self._codes_at(times) >> 8 & 255

    def states_at(self, times: Integers) -> Integers:
        return self._codes_at(times) & 255

    def functions_at(self, times: Integers) -> Integers:
        """A number for each."""
        return self._codes_at(times) >> 16

    def caller_of_stage_at(self, times: Integers) -> Function | None:
        """The program's function that began the stage, at most of those times."""
        callers = self._stage_callers[np.searchsorted(self.edges, times, "right") - 1]
        number = int(np.bincount(callers + 1, minlength=1).argmax()) - 1
        return self._functions[number] if number >= 0 else None

    def doings_at(self, times: Integers) -> tuple[list[Doing], Integers]:
        """The distinct ones, and the place among them of each time's."""
        codes, places = np.unique(self._codes_at(times), return_inverse=True)
        return [self._doing(code) for code in codes.tolist()], places

    def _codes_at(self, times: Integers) -> Integers:
        return self._padded_codes[np.searchsorted(self.edges, times, "right")]

    def _doing(self, code: int) -> Doing:
        function = self._functions[(code >> 16) - 1] if code >> 16 else None
        return Doing(function, Stage(code >> 8 & 255), State(code & 255))
