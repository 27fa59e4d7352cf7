"""The steps over which a rank is replayed. A row has a number, a start and an end."""

from __future__ import annotations

import functools
from collections import Counter

import numpy as np

from distprof.analysis.profile.gpu_work import without_unfinished
from distprof.analysis.profile.intervals import merged
from distprof.analysis.profile.job import Job
from distprof.analysis.replay.nodes import steps_at
from distprof.model.across_ranks.collectives import has_completed
from distprof.model.arrays import Integers
from distprof.model.events import kernels_and_copies_in
from distprof.model.process import Process

_FEWEST_ROUNDS = 4


class Rounds:
    def __init__(self, job: Job) -> None:
        self._job = job

    def of(self, process: Process) -> Integers:
        steps = self._steps_of(process) if self._job.step_ns else self._without_steps(process)
        steps = without_unfinished(steps[steps[:, 2] > steps[:, 1]], process.gpu_parts())
        # Damage, or files of different runs, may give steps that overlap.
        steps = steps[steps[:, 1] >= np.append(steps[:1, 1], np.maximum.accumulate(steps[:-1, 2]))]
        # torch's profiler leaves a moment between two steps.
        gaps, lengths = steps[1:, 1] - steps[:-1, 2], steps[1:, 2] - steps[1:, 1]
        is_next = (np.diff(steps[:, 0]) == 1) & (gaps < lengths / 10)
        steps[:-1, 2] = np.where(is_next, steps[1:, 1], steps[:-1, 2])
        return steps

    def _steps_of(self, process: Process) -> Integers:
        """Without those that no other rank has, as when a file is missing."""
        job, steps = self._job, self._job.steady_steps(process)
        if not job.has_ranks:
            return steps
        if not (len(steps) and self._counts_alike(process)):
            skews = [job.skews.get(each.role.rank, 0) for each in (self._pacemaker, process)]
            theirs = job.steady_steps(self._pacemaker) + np.array([0, 1, 1]) * (skews[0] - skews[1])
            is_covered = process.covers(theirs[:, 1]) & process.covers(theirs[:, 2])
            return theirs[is_covered] if is_covered.any() else steps
        instances, numbers = self._meetings(process)
        is_shared = np.isin(steps[:, 0], np.append(self._repeated_numbers, numbers[instances >= 0]))
        return steps[is_shared] if is_shared.any() else steps

    def _counts_alike(self, process: Process) -> bool:
        """Whether it gives a collective's step the number that the pacemaker does."""
        (own, numbers), (theirs, their_numbers) = self._meetings(process), self._pacemakers_meetings
        _, at, their_at = np.intersect1d(own, theirs, return_indices=True)
        return bool(2 * (numbers[at] == their_numbers[their_at]).sum() >= len(at))

    def _meetings(self, process: Process) -> tuple[Integers, Integers]:
        """The collectives that it shares with other ranks, and the step of each."""
        rows = self._job.table.rows[self._job.rows_of(process)]
        rows = rows[rows["ranks_seen"] > 1]
        places = steps_at(process.steps, rows["start"])
        return rows["instance"][places >= 0], process.steps[places[places >= 0], 0]

    @functools.cached_property
    def _pacemakers_meetings(self) -> tuple[Integers, Integers]:
        return self._meetings(self._pacemaker)

    @functools.cached_property
    def _pacemaker(self) -> Process:
        """One with the usual number of steps. Those that count them otherwise take its steps."""
        stepping = [each for each in self._job.leaders if len(each.steps)]
        counts = Counter(len(each.steps) for each in stepping)
        return max(stepping, key=lambda each: (counts[len(each.steps)], -len(each.steps)))

    @functools.cached_property
    def _repeated_numbers(self) -> Integers:
        numbers = np.concatenate([each.steps[:, 0] for each in self._job.leaders])
        distinct, counts = np.unique(numbers, return_counts=True)
        repeated: Integers = distinct[counts > 1]
        return repeated

    def _without_steps(self, process: Process) -> Integers:
        """The stretches between the collectives of its largest group, or else all of its time."""
        start_ns, stop_ns = self._job.steady(process)
        rows = self._job.table.rows[self._job.rows_of(process)]
        rows = rows[(rows["ranks_seen"] > 1) & has_completed(rows) & process.covers(rows["start"])]
        rows = rows[(rows["start"] > start_ns) & (rows["start"] < stop_ns)]
        if len(rows) >= _FEWEST_ROUNDS - 1:
            rows = rows[rows["member"] == rows["member"][rows["ranks_seen"].argmax()]]
            numbers, issues = np.append(rows["sequence"], rows["sequence"][-1] + 1), rows["start"]
            return np.column_stack(
                [numbers, np.append(start_ns, issues), np.append(issues, stop_ns)]
            )
        # What comes before a GPU's first work and after its last is the profiler's.
        on_device = map(kernels_and_copies_in, process.device_events())
        spans = np.array([work.chosen().span() for work in on_device if len(work)])
        windows = merged(spans if len(spans) else np.array(process.windows)).clip(start_ns)
        # A server's time before its first request and after its last says nothing of its speed.
        if not len(spans) and (span := self._job.profile(process).serving_span):
            windows = windows.clip(*span)
        return np.column_stack([np.arange(len(windows)), windows])
