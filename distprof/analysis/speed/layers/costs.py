"""What each slice cost by itself: the host's time, or the GPU's work that it launched."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distprof.analysis.profile.classify import State
from distprof.analysis.profile.intervals import NO_INTERVALS, common, covered_by, merged
from distprof.analysis.profile.job import Job
from distprof.analysis.speed.layers.slices import Slices
from distprof.model.arrays import Floats, Integers
from distprof.model.events import DeviceWork, Events
from distprof.model.launches import missed_launches, moments_of
from distprof.model.parts import Part
from distprof.model.process import Process

# These fall in whichever layer happens to be running.
_NO_LAYERS_WORK = (State.COMMUNICATION, State.GC, State.COMPILE, State.IMPORT)


class Costs(NamedTuple):
    rows: Integers  # Among the slices.
    times: Integers  # On the host, which decides the step.
    ns: Floats


def host_costs(job: Job, process: Process, part: Part, slices: Slices) -> Costs:
    profile, lengths = job.profile(process), (slices.ends - slices.starts).astype(float)
    blocked, is_work = job.waits(process).blocked, slices.is_innermost_node
    tids, firsts = np.unique(slices.threads, return_index=True)
    for tid, rows in zip(tids.tolist(), np.split(np.arange(len(lengths)), firsts[1:]), strict=True):
        thread = profile.threads.get(process.main_tid if tid == part.main_tid else tid)
        if not thread:
            continue
        spans = np.column_stack([slices.starts[rows], slices.ends[rows]])
        idle = merged(
            thread.stretches(np.isin(thread.states, _NO_LAYERS_WORK)),
            _outside_nodes(blocked, spans[is_work[rows]])
            if thread is profile.main
            else NO_INTERVALS,
        )
        # The tracer's time in those stretches must not be taken out twice.
        pieces = np.append(0, np.cumsum(thread.overhead(*idle.T)))
        begun, ended = np.searchsorted(idle[:, 0], spans.T)
        lengths[rows] -= thread.overhead(*spans.T) - (pieces[ended] - pieces[begun])
        lengths[rows] -= covered_by(idle, spans)
    own = lengths - np.bincount(slices.parents + 1, lengths, len(lengths) + 1)[1:]
    rows = np.flatnonzero(~slices.is_communication)
    return Costs(rows, slices.starts[rows], own[rows])


def _outside_nodes(blocked: Integers, nodes: Integers) -> Integers:
    """DDP's wait is taken to begin with its last bucket, though backward may go on after that."""
    edges = np.concatenate([[-(2**62)], merged(nodes).ravel(), [2**62]])
    return common(merged(blocked), edges.reshape(-1, 2)) if len(blocked) else blocked


def gpu_costs(runs: Sequence[Events], slices: Slices) -> Costs:
    """Its row is -1 if no slice launched it. Kernels that communicate are left out."""
    found = [Costs(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for work in map(DeviceWork, runs):
        for own in filter(len, (work.compute, work.copies)):
            moments = moments_of(own, work.launches)
            rows = slices.at(moments)
            rows[np.append(slices.is_communication, False)[rows]] = -1
            found.append(Costs(rows, moments.times, (own.ends - own.starts).astype(float)))
    return Costs(*map(np.concatenate, zip(*found, strict=True)))


def lost_launches(runs: Sequence[Events], part: Part) -> Integers:
    """The times of those whose kernels the trace lacks."""
    times = (missed_launches(each, part.start_ns, part.stop_ns) for each in runs)
    return np.concatenate([np.zeros(0, np.int64), *times])
