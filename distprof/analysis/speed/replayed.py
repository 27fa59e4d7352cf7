"""A job's graph, with the processes that it stands for."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from distprof.analysis.profile.classify import Stage, State
from distprof.analysis.profile.job import Job
from distprof.analysis.profile.threads import Doing
from distprof.analysis.replay.division import HOST, WAITING
from distprof.analysis.replay.graph import Graph
from distprof.analysis.replay.nodes import Kind
from distprof.analysis.replay.rank_graph import RankGraph
from distprof.analysis.replay.roles import circles_of, teams_of
from distprof.analysis.replay.stages import stages_of
from distprof.analysis.speed.findings import Cause, Evidence, Finding, FindingKind, culprits_of
from distprof.analysis.speed.surplus import quickest
from distprof.model.arrays import Floats, Integers, Mask
from distprof.model.process import Process

_LARGEST_ERROR = 0.1
_LEAST_UNSEEN_SHARE, _HARMLESS_SHARE = 0.05, 0.1


class Summary(NamedTuple):
    process: Process
    graph: RankGraph
    rival: Cause | None  # A thread that competes for the GIL.


class Replayed:
    """A rank's place is its row in the graph's arrays."""

    def __init__(self, job: Job, summaries: Sequence[Summary]) -> None:
        self.job, self.summaries = job, summaries
        self.processes = [each.process for each in summaries]
        self.graph = graph = Graph(
            [each.graph for each in summaries],
            job.table,
            [job.skews.get(each.role.rank, 0) for each in self.processes],
        )
        self.stages = stages_of(graph)
        self.circles = circles_of(graph)
        self.teams = teams_of(graph, self.circles, self.stages)
        self.parts_ns = np.array(
            [each.graph.parts_ns for each in summaries]
        )  # A row for each rank.
        self.unseen_waiters = self._take_out_unseen_waits()
        # How much longer than its quick peers each waited for a core.
        quick = quickest(graph.core_waits, self.circles)
        self.starved: Floats = np.fmax(graph.core_waits - quick, 0)
        self.every_step = np.ones(graph.shape[1], bool)
        self.total_ns = max(graph.untraced_ns, 1)
        self.step_ns = self.total_ns / graph.shape[1]
        self.step_count = graph.shape[1] if job.step_ns else 0
        # The graph is no picture of the job if the measured lengths do not give the measured steps.
        self.is_sound = (
            abs(graph.replayed_ns - graph.measured_ns) <= _LARGEST_ERROR * graph.measured_ns
        )

    def _take_out_unseen_waits(self) -> list[Process]:
        """A rank may wait for something that the trace lacks, such as a store.

        That shows as long stretches with nothing in them but a wait, which its peers do not have,
        and which hold nobody up. Taken for work, they would hide every gain.
        """
        graph, nothing = self.graph, Kind(Doing(None, Stage.OTHER, State.RUNNING))
        is_blank = graph.of_kinds(lambda kind: kind == nothing or kind.doing.state == State.WAITING)
        entries = np.flatnonzero(is_blank & ~graph.is_wait)
        own = graph.sums(entries)
        excess = np.nan_to_num(own - quickest(own, self.teams)).clip(0)
        is_waiter = excess.sum(axis=1) >= _LEAST_UNSEEN_SHARE * graph.untraced_ns
        if not 0 < is_waiter.sum() < len(is_waiter):
            return []
        work_ns = graph.untraced.work_ns.copy()
        work_ns[entries] -= graph.spread(entries, excess * is_waiter[:, None])
        scenario = graph.untraced.with_work(work_ns)
        if graph.gain(scenario) > _HARMLESS_SHARE * excess.sum(axis=1).max():
            return []
        graph.take_as_measured(scenario)
        moved_ns = np.minimum(excess.sum(axis=1) * is_waiter, self.parts_ns[:, HOST])
        self.parts_ns[:, HOST] -= moved_ns
        self.parts_ns[:, WAITING] += moved_ns
        return [self.processes[place] for place in np.flatnonzero(is_waiter).tolist()]

    def measured_step_ns(self, columns: Integers) -> float:
        """The median of those steps."""
        return float(np.median(self._measured_steps[columns]))

    def lengthening_ns(self, columns: Integers, usual: Integers) -> float:
        """How much longer those steps were, in all, than the usual ones."""
        return float((self._measured_steps[columns] - self.measured_step_ns(usual)).clip(0).sum())

    @functools.cached_property
    def _measured_steps(self) -> Floats:
        means: Floats = np.nanmean(self.graph.measured_steps, axis=0)
        return means

    def stretches(self, place: int, columns: Mask) -> Integers:
        """Those steps of a rank, as starts and ends."""
        steps = self.summaries[place].graph.steps
        found: Integers = steps[np.isin(steps[:, 0], self.graph.numbers[columns]), 1:]
        return found

    def finding(
        self,
        kind: FindingKind,
        places: Iterable[int],
        cause: Cause,
        evidence: Evidence,
        lost_ns: float,
        columns: Mask,
    ) -> Finding:
        culprits = culprits_of(self.processes[place] for place in places)
        steps = tuple(self.graph.numbers[columns].tolist()) if self.step_count else ()
        return Finding(
            kind,
            culprits,
            cause,
            evidence,
            lost_ns,
            self.total_ns,
            steps,
            self.step_count,
            self.job.lacks_cores,
        )
