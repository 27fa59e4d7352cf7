"""Findings about time that every rank loses alike, or that a lone process does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from distprof.analysis.causes import cause_of, kind_of
from distprof.analysis.delays import Floats
from distprof.analysis.findings import Finding, cost, subject
from distprof.analysis.job import Job
from distprof.analysis.profiles import Doing
from distprof.analysis.traits import Stage, State
from distprof.timeline.sources import Source

_MOST_RANKS_COMPARED = 8
# Of the steady time. These are worth telling of even if every step has them.
_LEAST_SHARES = {"data": 0.15, "gc": 0.03, "checkpoint": 0.05, "logging": 0.1}
_LEAST_SPIKE_SHARE = 0.1
_LEAST_SPIKE_NS, _LEAST_SPIKE_STEPS = 50e6, 1.0
_FEWEST_STEPS_FOR_SPIKES = 4
_LEAST_LOSS_NS = 50e6


def find_stalls(job: Job) -> Iterator[Finding]:
    leaders = [each for each in job.leaders if len(job.steady_steps(each)) or not job.step_ns]
    if not job.has_ranks:
        for each in leaders[:_MOST_RANKS_COMPARED]:
            yield from _shared_by(job, [each], [each])
    elif leaders:
        stride = -(-len(leaders) // _MOST_RANKS_COMPARED)
        yield from _shared_by(job, leaders[::stride], leaders)


def _units(job: Job, source: Source) -> np.ndarray:
    return job.steady_steps(source) if job.step_ns else np.array([[0, *job.steady(source)]])


def _shared_by(job: Job, compared: list[Source], everyone: list[Source]) -> Iterator[Finding]:
    units = {source: _units(job, source) for source in compared}
    numbers = sorted(set.intersection(*(set(each[:, 0].tolist()) for each in units.values())))
    units = {source: each[np.isin(each[:, 0], numbers)] for source, each in units.items()}
    if not numbers or any(len(each) != len(numbers) for each in units.values()):
        return
    first = compared[0]
    _, starts, ends = units[first].T
    together: dict[object, list[Doing]] = defaultdict(list)
    for doing, time_ns in job.profile(first).main.doings(starts, ends).items():
        is_others = doing.state in (State.COMMUNICATION, State.COMPILE) or (
            doing.stage == Stage.BACKWARD and doing.state != State.GC and len(everyone) > 1
        )
        if time_ns >= job.steady_ns / 1000 and not is_others:
            kind = kind_of(doing)
            together[kind if kind in ("data", "gc") else (kind, doing.function)].append(doing)

    usual_ns = float(np.median(ends - starts))
    for doings in together.values():
        per_rank = [
            sum(job.profile(s).main.time_doing(d, each[:, 1], each[:, 2]) for d in doings)
            for s, each in units.items()
        ]
        lost = _counted(np.min(per_rank, axis=0), kind_of(doings[0]), usual_ns, job.steady_ns)
        if lost.sum() < _LEAST_LOSS_NS:
            continue
        is_hit = lost > lost.max() / 100
        cause = cause_of(job, first, doings[0], starts[is_hit], ends[is_hit])
        steps = np.array(numbers)[is_hit].tolist() if job.step_ns else []
        when = f" in {len(steps)} of {len(job.steady_numbers)} steps" if steps else ""
        who, each = (subject(everyone), "It") if len(everyone) == 1 else ("Every rank", "Each")
        message = f"{who} lost {cost(job, lost.sum())}{when}. {each} {cause.text}."
        name = cause.kind if cause.kind in _LEAST_SHARES else "stall"
        yield Finding(name, cause, everyone, float(lost.sum()), steps, message)


def _counted(times: Floats, kind: str, usual_ns: float, steady_ns: int) -> Floats:
    """All of it, if it is overhead. Otherwise only what makes a few steps much slower."""
    if times.sum() >= _LEAST_SHARES.get(kind, np.inf) * steady_ns:
        return times
    excess = times - np.median(times)
    spikes = np.where(excess >= max(_LEAST_SPIKE_NS, _LEAST_SPIKE_STEPS * usual_ns), excess, 0)
    is_notable = (
        len(times) >= _FEWEST_STEPS_FOR_SPIKES and spikes.sum() >= _LEAST_SPIKE_SHARE * steady_ns
    )
    return spikes * is_notable
