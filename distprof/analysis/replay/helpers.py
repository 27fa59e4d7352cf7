"""DataLoader workers and threads that feed the training thread, each as a lane of its own.

They matter even while they keep up, since they bound what a faster training thread would gain.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from distprof.analysis.profile.classify import State
from distprof.analysis.profile.intervals import covered_by, merged
from distprof.analysis.profile.job import Job
from distprof.analysis.profile.threads import ThreadProfile
from distprof.analysis.profile.waits import Waits
from distprof.analysis.replay.nodes import Lane, Nodes
from distprof.model.arrays import Integers
from distprof.model.process import Process

_LEAST_SHARE_OF_THREAD_WAITS = 0.005


class Feed:
    """The helpers behind one kind of wait, which hand things over first in, first out."""

    def __init__(
        self, takes: Integers, threads: list[ThreadProfile], span: tuple[int, int]
    ) -> None:
        self._span, self._take_ends = span, takes[:, 1].clip(*span)
        puts = [thread.edges[:-1][thread.states == State.WAKING] for thread in threads]
        self._threads = threads
        owners = np.repeat(np.arange(len(puts)), [len(each) for each in puts])
        times = np.concatenate(puts)
        order = np.argsort(times, kind="stable")
        self._put_times, self._put_owners = times[order], owners[order]

        taken = _taken(takes, self._put_times)
        is_kept = (taken >= 0) & (takes[:, 0] >= span[0]) & (takes[:, 1] <= span[1])
        is_kept &= self._put_times[taken] > span[0]
        taken, starts = taken[is_kept], takes[is_kept, 0]
        self.waits = Waits(taken, starts, np.maximum(self._put_times[taken], starts))
        self._firsts = np.array([max(each.edges[0], span[0]) for each in threads], np.int64)

    @property
    def points(self) -> Integers:
        """The training thread's, on which the helpers depend."""
        return np.concatenate([self._take_ends, self._firsts.clip(*self._span)])

    @property
    def busy_share(self) -> float:
        """Of the helpers' time. Near 1, they can give no more."""
        busy_ns = present_ns = 0
        for thread in self._threads:
            span = thread.edges[[0, -1]].clip(*self._span)
            present_ns += int(span[1] - span[0])
            busy_ns += int(thread.time_where(thread.states < State.WAITING, span[:1], span[1:])[0])
        return busy_ns / max(present_ns, 1)

    def add_lanes(self, nodes: Nodes, main: Lane) -> Integers:
        """Returns a gate for each wait: a node between its helper and its end."""
        taken = self.waits.targets
        gates = nodes.add(self._put_times[taken], 0)
        nodes.link(gates, main.at(self.waits.ends))
        for number in np.unique(self._put_owners[taken]).tolist():
            thread, first = self._threads[number], self._firsts[number : number + 1]
            is_own = self._put_owners[taken] == number
            puts = self._put_times[taken[is_own]]
            # It waits for room, which the training thread makes by taking something.
            idle = thread.stretches(thread.states >= State.WAITING).clip(first, puts.max())
            latest = np.searchsorted(self._take_ends, idle[:, 1], "right") - 1
            idle[:, 1] = self._take_ends[latest]
            idle = idle[(latest >= 0) & (idle[:, 1] > idle[:, 0])]
            lane = Lane(nodes, puts, idle, idle[:, 1], first)
            nodes.link(main.at(first), lane.stretches[:1])
            nodes.link(main.at(idle[:, 1]), lane.at(idle[:, 1]))
            nodes.link(lane.at(puts), gates[is_own])
            overhead = thread.overhead(lane.points[:-1], lane.points[1:])
            nodes.add_overhead(lane.stretches[1:], overhead * lane.is_running[1:])
        return gates


def feeds_of(job: Job, process: Process, span: tuple[int, int]) -> Iterator[Feed]:
    profile = job.profile(process)
    for state in (State.LOADER_WAIT,) if profile.serves else (State.LOADER_WAIT, State.WAITING):
        takes = profile.main.stretches(profile.main.states == state)
        if len(takes):  # A thread may be waited for only because it waits for other ranks.
            takes = takes[covered_by(merged(job.waits(process).blocked), takes) == 0]
        if not len(takes):
            continue
        threads = []
        if state == State.LOADER_WAIT:
            threads = [
                job.profile(child).main
                for child in process.children
                if child.is_loader_worker and child.start_ns < span[1] and child.stop_ns > span[0]
            ]
        elif np.diff(takes.clip(*span)).sum() >= _LEAST_SHARE_OF_THREAD_WAITS * (span[1] - span[0]):
            threads = [each for each in profile.threads.values() if each is not profile.main]
        if threads := [each for each in threads if State.WAKING in each.states]:
            yield Feed(takes, threads, span)


def _taken(takes: Integers, put_times: Integers) -> Integers:
    """For each take, which put it got, or -1. A take that waits for one shows the queue empty."""
    before, by_end = (np.searchsorted(put_times, takes[:, side], "right") for side in (0, 1))
    waited = np.diff(takes)[:, 0]
    # A put may also fall in a quick take of an earlier one.
    is_blocked = (by_end > before) & (put_times[by_end - 1] - takes[:, 0] > waited / 2)
    found, last = [], -1
    for available, was_blocked in zip(by_end.tolist(), is_blocked.tolist(), strict=True):
        last = available - 1 if was_blocked else min(last + 1, available - 1)
        found.append(last)
    return np.array(found, np.int64)
