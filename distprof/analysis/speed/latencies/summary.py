"""The whole job's percentiles and tails, from those of each process."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from distprof.analysis.profile.job import Job
from distprof.analysis.speed.findings import Finding, culprits_of
from distprof.analysis.speed.latencies.costs import gain_without
from distprof.analysis.speed.latencies.percentiles import Lengths
from distprof.analysis.speed.latencies.prompts import prompt_steps
from distprof.analysis.speed.latencies.series import FEWEST_MARKED, series_of
from distprof.analysis.speed.latencies.tails import OwnTail, tails_of
from distprof.analysis.speed.latency_figures import Latency, Tail, Unit
from distprof.analysis.speed.replayed import Replayed
from distprof.model.process import Process

_MOST_CHILDREN, _MOST_ROWS, _MOST_TAILS = 16, 50, 3
_LEAST_LOSS_NS, _LEAST_SHARE_OF_STEPS, _LEAST_SHARE_OF_REQUESTS = 50e6, 0.01, 0.002
_KINDS_WITH_ONE_CAUSE = ("gc", "checkpoint", "logging")
_MOST_STEPS_FACTOR = 3

_Alike = list[tuple[Process, OwnTail]]


class Latencies:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._lengths: dict[tuple[str, Unit], list[Lengths]] = defaultdict(list)
        self._tails: dict[Hashable, _Alike] = defaultdict(list)
        self._prompt_steps: set[int] = set()
        if len(steps := [job.step_ns[number] for number in job.steady_numbers]) >= FEWEST_MARKED:
            self._lengths["step", "step"].append(Lengths.of(np.array(steps)))

    def add(self, leader: Process) -> None:
        self._prompt_steps.update(prompt_steps(self._job, leader).tolist())
        for process in (leader, *self._workers_of(leader)):
            series = series_of(self._job, process)
            for each in (each for each in series if each.unit != "step"):
                self._lengths[each.name, each.unit].append(Lengths.of(each.lengths))
            for tail in tails_of(self._job, process, series):
                key = tail.name, tail.unit, tail.found.function.label
                self._tails[key].append((process, tail))

    def rows(self) -> tuple[Latency, ...]:
        """The steps, and then the others by their time."""

        def order(key: tuple[str, Unit]) -> tuple[bool, float]:
            pieces = self._lengths[key]
            return key[1] != "step", -sum(float(each.points @ each.weights) for each in pieces)

        return tuple(self._row(*key) for key in sorted(self._lengths, key=order)[:_MOST_ROWS])

    def without_replaced(
        self, replays: Sequence[Replayed], told: Sequence[Finding]
    ) -> list[Finding]:
        """Outside training, a stall is a tail, which says more, or an engine's work on prompts."""
        tails = [
            alike
            for alike in self._tails.values()
            if not alike[0][1].is_of_training and self._finding(alike, replays)
        ]

        def is_replaced(stall: Finding) -> bool:
            if stall.steps and self._prompt_steps.issuperset(stall.steps):
                return True
            return any(_names_the_same(stall, alike) for alike in tails)

        return [each for each in told if not (each.kind == "stall" and is_replaced(each))]

    def findings(self, replays: Sequence[Replayed], told: Sequence[Finding]) -> Iterator[Finding]:
        found = []
        for alike in self._tails.values():
            if any(_names_the_same(other, alike) for other in told):
                continue
            finding = self._finding(alike, replays)
            if finding and not any(_has_the_same_steps(other, finding) for other in told):
                found.append(finding)
        yield from sorted(found, key=lambda each: -each.lost_ns)[:_MOST_TAILS]

    def _workers_of(self, leader: Process) -> list[Process]:
        """A server may leave its requests to processes that it starts."""
        if self._job.has_ranks or self._job.step_ns:
            return []
        children = [each for each in leader.children if not each.is_loader_worker]
        return sorted(children, key=lambda each: each.start_ns - each.stop_ns)[:_MOST_CHILDREN]

    def _row(self, name: str, unit: Unit) -> Latency:
        lengths = Lengths.joined(self._lengths[name, unit])
        return Latency(
            name,
            "step" if unit == "step" else "span" if unit == "span" else "handler",
            lengths.size,
            lengths.percentile(50) / 1e9,
            lengths.percentile(99) / 1e9,
            lengths.longest_ns / 1e9,
            unit,
        )

    def _finding(self, alike: _Alike, replays: Sequence[Replayed]) -> Finding | None:
        alike = sorted(alike, key=lambda each: -each[1].found.added_ns.sum())
        process, first = alike[0]
        added_ns = np.concatenate([tail.found.added_ns for _, tail in alike])
        count, steps, step_count = len(added_ns), tuple[int, ...](), 0
        if first.holds_up_the_rest:
            replayed = next((each for each in replays if process in each.processes), None)
            if not (replayed and replayed.is_sound):
                return None
            lost_ns, is_hit = gain_without(replayed, alike)
            total_ns, step_count = replayed.total_ns, replayed.step_count
            steps = tuple(replayed.graph.numbers[is_hit].tolist()) if step_count else ()
            count = len(steps) if first.unit == "step" else count
            least_share = _LEAST_SHARE_OF_STEPS
        else:
            lost_ns, least_share = sum(t.lost_ns for _, t in alike), _LEAST_SHARE_OF_REQUESTS
            total_ns = sum(tail.total_ns for _, tail in alike)
        if lost_ns < max(_LEAST_LOSS_NS, least_share * total_ns):
            return None
        evidence = Tail(
            self._row(first.name, first.unit),
            count,
            float(np.median(np.concatenate([tail.lengths for _, tail in alike]))),
            float(np.median(added_ns)),
            first.found.difference,
            first.found.calls,
            first.example,
            first.holds_up_the_rest,
        )
        culprits = culprits_of(dict.fromkeys(process for process, _ in alike))
        return Finding(
            "tail", culprits, first.cause, evidence, lost_ns, total_ns, steps, step_count
        )


def _names_the_same(finding: Finding, alike: _Alike) -> bool:
    tail, cause = alike[0][1], finding.cause
    if cause.kind == tail.cause.kind and cause.kind in _KINDS_WITH_ONE_CAUSE:
        return True
    functions = (tail.cause.function, *(doing.function for doing in tail.doings))
    return bool(cause.function and cause.function.label in (f.label for f in functions if f))


def _has_the_same_steps(other: Finding, tail: Finding) -> bool:
    """One that is about nearly every step is about something else."""
    shared = len(set(other.steps) & set(tail.steps))
    return 2 * shared > len(tail.steps) and len(other.steps) <= _MOST_STEPS_FACTOR * len(tail.steps)
