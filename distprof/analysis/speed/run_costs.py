"""What each thing took in one run, and how far that is to be trusted, for comparing two."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Set
from typing import Literal, NamedTuple

import numpy as np

from distprof.analysis.profile.classify import Stage, State
from distprof.analysis.profile.intervals import common, merged
from distprof.analysis.profile.job import Job
from distprof.analysis.speed import libraries
from distprof.analysis.speed.report import Report
from distprof.analysis.speed.step_doings import doings_by_step
from distprof.model.arrays import Floats, Integers
from distprof.model.process import Process

SubjectKind = Literal["function", "part", "operator", "kernel", "collective"]

_LINE = re.compile(r":\d+\)$")
_MOST_RANKS, _MOST_PROCESSES = 4, 33  # Whose calls are read again.
_USUAL_QUANTILE = 0.8
_FEWEST_BLOCKS, _MOST_BLOCKS = 4, 10


class Subject(NamedTuple):
    kind: SubjectKind
    name: str
    group: str = ""  # A collective's, if both runs name theirs.

    @property
    def key(self) -> Subject:
        return self._replace(name=lineless(self.name))


class Cost(NamedTuple):
    seconds: float
    error_seconds: float | None = None  # The standard error, if the steps give one.


def lineless(label: str) -> str:
    """So a function is found again after an edit above it."""
    return _LINE.sub(")", label)


def cost_of(seconds: Floats) -> Cost:
    """Of one for each step. Neighbours are alike, so the error is that of the means of blocks."""
    if len(seconds) < _FEWEST_BLOCKS:
        return Cost(float(seconds.mean()))
    means = [each.mean() for each in np.array_split(seconds, min(len(seconds), _MOST_BLOCKS))]
    return Cost(float(seconds.mean()), float(np.std(means, ddof=1) / np.sqrt(len(means))))


class Run:
    def __init__(self, job: Job, report: Report) -> None:
        self._job, self.report = job, report
        longest = sorted(report.own_functions, key=lambda each: -each.steady_seconds)
        self._ranks = list(dict.fromkeys(each.rank for each in longest))[:_MOST_RANKS]
        step = report.diagnosis.step
        # In a steady step.
        self.core_wait_seconds = report.steady_core_wait_seconds / max(report.steady_steps, 1)
        self.tracer_seconds = step.replayed_seconds - step.untraced_seconds if step else 0

    def whole(self, is_per_step: bool) -> Cost:
        if not is_per_step:
            return Cost(self.report.seconds)
        return cost_of(np.array([step.seconds for step in self.report.steady]))

    def usual(self) -> Cost:
        """A steady step, if no few long ones counted for more than the rest."""
        seconds = np.array([step.seconds for step in self.report.steady])
        return cost_of(seconds.clip(max=np.quantile(seconds, _USUAL_QUANTILE)))

    def outer_names(self) -> set[str]:
        """Of the functions that hold the whole loop."""
        leaders = (each for each in self._job.leaders if each.role.rank in self._ranks)
        found = (f for each in leaders for f in libraries.outer_functions(self._job, each))
        return {function.qualified_name for function in found if function}

    def costs(
        self, is_per_step: bool, has_groups: bool, outer: Set[str]
    ) -> Iterator[tuple[Subject, Cost]]:
        """In a steady step, or in the run. An outer function's time goes to what it called."""
        report = self.report
        steps = report.steady_steps if is_per_step else 1
        yield from self._functions(is_per_step, outer)
        tables: list[tuple[SubjectKind, float]] = [
            ("operator", report.operator_steps),
            ("kernel", report.kernel_steps),
        ]
        for (kind, covered), totals in zip(tables, (report.operators, report.kernels), strict=True):
            count = max(report.rank_count, 1) * (covered or steps if is_per_step else 1)
            for total in totals:
                yield Subject(kind, total.name), Cost(total.times(is_per_step).self_seconds / count)
        for each in report.collectives:
            seconds = each.steady_total_seconds if is_per_step else each.total_seconds
            yield (
                Subject("collective", each.operation, each.group * has_groups),
                Cost(seconds / steps),
            )

    def _functions(self, is_per_step: bool, outer: Set[str]) -> Iterator[tuple[Subject, Cost]]:
        steps = self.report.steady_steps if is_per_step else 1
        by_rank = {rank: self._by_step(rank, is_per_step, outer) for rank in self._ranks}
        for own in self.report.own_functions:
            subject = Subject("function", own.name)
            seconds = (own.steady_seconds if is_per_step else own.seconds) / steps
            parts = by_rank.get(own.rank, {}).get(own.name, {})
            for part, times in parts.items():
                if part != subject:
                    seconds -= times.sum() / steps
                    yield part, cost_of(times)._replace(seconds=float(times.sum()) / steps)
            error = cost_of(parts[subject]).error_seconds if subject in parts else None
            yield subject, Cost(max(float(seconds), 0), error)

    def _by_step(
        self, rank: int, is_per_step: bool, outer: Set[str]
    ) -> dict[str, dict[Subject, Floats]]:
        """The parts of each of the program's functions. Only an outer one has several."""
        job, found = self._job, defaultdict[str, dict[Subject, Floats]](dict)
        processes = [each for each in job.processes if each.role.rank == rank]
        leader = max(processes, key=lambda each: len(each.steps))
        span = min(p.start_ns for p in processes), max(p.stop_ns for p in processes)
        steps = job.steady_steps(leader) if is_per_step else np.array([[0, *span]])
        for process in processes[:_MOST_PROCESSES] if len(steps) else ():
            for name, part, times_ns in _parts_in(job, process, steps, outer):
                found[name][part] = found[name].get(part, 0) + times_ns / 1e9
        return found


def _parts_in(
    job: Job, process: Process, steps: Integers, outer_names: Set[str]
) -> Iterator[tuple[str, Subject, Floats]]:
    profile = job.profile(process)
    waits = merged(job.waits(process).blocked)
    unblocked = np.r_[process.start_ns, waits.ravel(), process.stop_ns].reshape(-1, 2)
    unblocked = unblocked[unblocked[:, 1] > unblocked[:, 0]]
    outer = set()
    for thread in profile.threads.values():
        within = unblocked if thread is profile.main else np.array([steps[[0, -1], [1, 2]]])
        for (function, _, state), times_ns in doings_by_step(thread, steps, within).items():
            if not function or state.is_idle:
                continue
            if thread is profile.main and function.qualified_name in outer_names:
                outer.add(function)
            else:
                yield function.label, Subject("function", function.label), times_ns
    if not outer:
        return
    every = libraries.outer_functions(job, process) | outer
    installed, any_call = (libraries.thread_within(job, process, every, e) for e in (False, True))
    for function in outer:
        own = common(profile.main.stretches_in(function), unblocked)
        is_plain = (installed.stages == Stage.OTHER) & (installed.states == State.RUNNING)
        plain = common(
            installed.stretches_doing(lambda d: d.function in every), installed.stretches(is_plain)
        )
        rest = np.r_[process.start_ns, plain.ravel(), process.stop_ns].reshape(-1, 2)
        for thread, within in ((any_call, plain), (installed, rest[rest[:, 1] > rest[:, 0]])):
            for doing, times_ns in doings_by_step(thread, steps, common(own, within)).items():
                inner, stage, state = doing
                if state.is_idle:
                    continue
                part = Subject("function", (inner or function).label)
                if state != State.RUNNING:
                    part = Subject("part", state.name.lower())
                elif stage >= Stage.BACKWARD or (stage and inner in every):
                    part = Subject("part", stage.name.lower())
                yield function.label, part, times_ns
