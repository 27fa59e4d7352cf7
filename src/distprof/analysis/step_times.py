"""Each step's time on each rank, split by what the training thread was doing."""

from __future__ import annotations

import numpy as np

from distprof.analysis.job import Job
from distprof.analysis.traits import Stage, State
from distprof.timeline.collectives import Integers
from distprof.timeline.sources import Source

PARTS = ("data", "forward", "backward", "optimizer", "communication", "other")
_STAGES = (Stage.DATA, Stage.FORWARD, Stage.BACKWARD, Stage.OPTIMIZER)


def split_steps(job: Job, source: Source) -> Integers:
    """A row for each of the source's steps, and a column for each part."""
    thread = job.profile(source).main
    _, starts, ends = source.steps.T
    is_communicating = thread.states == State.COMMUNICATION
    data, forward, backward, optimizer = (
        thread.time_where((thread.stages == stage) & ~is_communicating, starts, ends)
        for stage in _STAGES
    )
    exposed = np.minimum(_wait_at_end_of_backward(job, source), backward)
    communication = thread.time_where(is_communicating, starts, ends) + exposed
    known = [data, forward, backward - exposed, optimizer, communication]
    return np.array([*known, np.maximum(ends - starts - sum(known), 0)]).T


def hidden_waits(job: Job, source: Source) -> tuple[Integers, Integers]:
    """Stretches whose time in backward is a wait, as DDP's is once its last all-reduce begins."""
    thread, rows = job.profile(source).main, job.table.rows[job.rows_of(source)]
    stages, runs = thread.stage_runs(rows["start"])
    last = rows[(stages == Stage.BACKWARD) & (runs != np.append(runs[1:], -1))]
    ends = np.minimum(last["end"], np.append(last["start"][1:], source.stop_ns))
    return last["start"], np.maximum(ends, last["start"])


def _wait_at_end_of_backward(job: Job, source: Source) -> Integers:
    thread, (firsts, lasts) = job.profile(source).main, hidden_waits(job, source)
    is_hidden_wait = (thread.stages == Stage.BACKWARD) & (thread.states != State.COMMUNICATION)
    sums = np.concatenate([[0], np.cumsum(thread.time_where(is_hidden_wait, firsts, lasts))])
    _, starts, ends = source.steps.T
    by_step: Integers = sums[np.searchsorted(firsts, ends)] - sums[np.searchsorted(firsts, starts)]
    return by_step
