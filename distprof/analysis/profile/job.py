"""The processes that a report is about, their steady steps, and their collectives."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from distprof.analysis.profile.profiles import Profile
from distprof.analysis.profile.waits import Waits, collective_waits
from distprof.common.notices import (
    FilteredTrace,
    MissingSteps,
    Notice,
    SeveralAttempts,
    UnknownDevice,
)
from distprof.model import selections
from distprof.model.across_ranks.collectives import is_point_to_point
from distprof.model.across_ranks.skew import allow_for_skew
from distprof.model.arrays import Integers, Mask, Rows
from distprof.model.process import Process
from distprof.model.runs import leaders_among, mixed_runs
from distprof.model.trace import Trace

_MOST_WARM_UP_STEPS = 3
_SLOW_WARM_UP_FACTOR = 2
_PROFILES_KEPT = 16
_NOTABLE_CORE_WAIT_SHARE = 0.1


class Job:
    def __init__(self, trace: Trace, has_call_trees: bool = False) -> None:
        self.has_call_trees = has_call_trees
        self.has_recordings = bool(trace.recordings)
        self.recordings = tuple(trace.recordings)
        self.recordings_start_ns = min((each.start_ns for each in trace.streams), default=0)
        self.has_graph_collectives = bool(trace.all_losses["graph_replays_unseen"])
        trace = trace.select(selections.complete_part(trace, trace.selection))
        processes = [each for each in trace.traced if each.role.kind != "launcher"]
        attempt = max((each.role.attempt for each in processes), default=0)
        self.processes = [s for s in processes if s.role.attempt == attempt or s.role.rank < 0]
        self.has_ranks = any(each.role.kind == "rank" for each in self.processes)
        self.leaders = leaders_among(self.processes)
        self.notices = [*trace.selection.notices, *mixed_runs(self.leaders)]
        if attempt:
            self.notices.append(SeveralAttempts(attempt + 1))
        if filtered := [file.path for file in trace.torch_files if file.is_filtered]:
            self.notices.append(FilteredTrace(filtered[0]))
        if foreign := next((file for file in trace.torch_files if file.unknown_device), None):
            self.notices.append(UnknownDevice(foreign.path, foreign.unknown_device))
        if self.has_ranks:
            self.processes = [each for each in self.processes if each.role.rank >= 0]
        self.table = trace.matched_collectives
        self.skews = allow_for_skew(self.table)
        sizes = (max(each.role.world_size, each.role.rank + 1) for each in self.leaders)
        self.world_size = max([1, *sizes, 0 if attempt else trace.stated_world_size])

        self.step_ns = _step_lengths(self.leaders)
        self.first_steady_step = _first_steady_step(self.step_ns)
        self.notices += self._missing_windows()
        self.profile = functools.lru_cache(maxsize=_PROFILES_KEPT)(self._profile)
        self.waits = functools.lru_cache(maxsize=_PROFILES_KEPT)(self._waits)

    def rows_of(self, process: Process, with_messages: bool = False) -> Integers:
        """Its collectives, in order. Messages are sends and receives."""
        rows = self.table.rows_of(process.member_keys)
        return rows if with_messages else rows[~is_point_to_point(self.table.rows[rows])]

    def lack_ranks(self, rows: Rows) -> Mask:
        """Whether some member of each collective is not in the input."""
        sizes = self._group_sizes[rows["member"]]
        # Where the trace does not give a group's size, it may be the whole job's.
        sizes = np.where(sizes > 0, sizes, self.world_size * (len(self.leaders) < self.world_size))
        found: Mask = (rows["wait"] < 0) | (rows["ranks_seen"] < sizes) & ~is_point_to_point(rows)
        return found

    @functools.cached_property
    def _group_sizes(self) -> Integers:
        return np.array([member.size for member in self.table.members], np.int64)

    def steady_steps(self, process: Process) -> Integers:
        steps: Integers = process.steps[process.steps[:, 0] >= self.first_steady_step]
        return steps

    @functools.cached_property
    def mean_core_wait_share(self) -> float:
        shares = [each for each in map(self._core_wait_share, self.leaders) if each is not None]
        return sum(shares) / max(len(shares), 1)

    @property
    def lacks_cores(self) -> bool:
        return self.mean_core_wait_share >= _NOTABLE_CORE_WAIT_SHARE

    def threads_that_fit(self, process: Process) -> int | None:
        """If torch has more. With more ranks than cores, no number of threads would fit."""
        if not (own := process.torch_threads) or own.threads < 2:
            return None
        sharing = self._pools_by_cores[process.host, own.cores, own.first_core]
        return own.cores // sharing if sharing <= own.cores < sharing * own.threads else None

    @functools.cached_property
    def _pools_by_cores(self) -> Counter[tuple[str, int, int]]:
        """How many ranks use torch's threads, by their host, its cores and the first of those."""
        pools = ((each.host, each.torch_threads) for each in self.leaders)
        return Counter((host, own.cores, own.first_core) for host, own in pools if own)

    def _core_wait_share(self, process: Process) -> float | None:
        """Of the steady steps that have the figure, which a window's last does not."""
        is_known = (process.steps[:, 0] >= self.first_steady_step) & (process.core_waits >= 0)
        length_ns = int(np.diff(process.steps[is_known, 1:]).sum())
        return int(process.core_waits[is_known].sum()) / length_ns if length_ns > 0 else None

    def steady(self, process: Process) -> tuple[int, int]:
        """Without steps, start-up lasts until the first collective has ended, if there is one."""
        for _ in self.processes:  # A damaged recording may make a process its own ancestor.
            if (
                process in self.leaders
                or not process.owner
                or process.owner.role.kind == "launcher"
            ):
                break
            process = process.owner
        if len(steps := self.steady_steps(process)):
            return int(steps[0, 1]), int(steps[-1, 2])
        if self.step_ns:
            return process.stop_ns, process.stop_ns
        ends = self.table.rows["end"][self.rows_of(process)]
        first_ns = int(ends[0]) if len(ends) > 1 else process.start_ns
        return min(max(first_ns, process.start_ns), process.stop_ns), process.stop_ns

    @functools.cached_property
    def steady_numbers(self) -> list[int]:
        return [number for number in self.step_ns if number >= self.first_steady_step]

    @functools.cached_property
    def steady_ns(self) -> int:
        if self.step_ns:
            return max(sum(self.step_ns[number] for number in self.steady_numbers), 1)
        return max([1, *(each.covered_ns(*self.steady(each)) for each in self.leaders)])

    def _missing_windows(self) -> Iterator[Notice]:
        """A rank's last step may be missing merely because the job was stopped."""
        is_in_files = not self.has_recordings and any(len(s.parts) > 1 for s in self.leaders)
        if self.has_ranks and is_in_files:
            numbers = self.steady_numbers[:-1]
            lacking = {
                s.role.rank for s in self.leaders if not np.isin(numbers, s.steps[:, 0]).all()
            }
            if lacking:
                yield MissingSteps(tuple(sorted(lacking)))

    def _profile(self, process: Process) -> Profile:
        return Profile(process, self.steady(process), self.has_call_trees)

    def _waits(self, process: Process) -> Waits:
        rows = self.rows_of(process, with_messages=True)
        return collective_waits(self.profile(process), process.is_filtered, self.table.rows, rows)


def _step_lengths(leaders: list[Process]) -> dict[int, int]:
    """By number, in order: the median of the ranks'."""
    steps = np.concatenate([np.zeros((0, 3), np.int64), *(each.steps for each in leaders)])
    lengths = steps[:, 2] - steps[:, 1]
    order = np.lexsort([lengths, steps[:, 0]])
    numbers, firsts, counts = np.unique(steps[order, 0], return_index=True, return_counts=True)
    medians = (
        lengths[order][firsts + counts // 2] + lengths[order][firsts + (counts - 1) // 2]
    ) // 2
    return dict(zip(numbers.tolist(), medians.tolist(), strict=True))


def _first_steady_step(step_ns: dict[int, int]) -> int:
    """Step 0 holds the start-up. The next ones are warm-up for as long as they are slow."""
    if len(step_ns) < 2:
        return 0
    usual_ns = np.median([length for number, length in step_ns.items() if number])
    first = 1
    while first < _MOST_WARM_UP_STEPS and step_ns.get(first, 0) > _SLOW_WARM_UP_FACTOR * usual_ns:
        first += 1
    return first
