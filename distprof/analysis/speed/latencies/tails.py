"""One process's tails, as small values that hold nothing of the input."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from distprof.analysis.profile.classify import Stage, State
from distprof.analysis.profile.intervals import NO_INTERVALS, covered_by, covered_ns, merged
from distprof.analysis.profile.job import Job
from distprof.analysis.profile.threads import Doing
from distprof.analysis.speed.causes import kind_of
from distprof.analysis.speed.findings import InFunction
from distprof.analysis.speed.latencies import names
from distprof.analysis.speed.latencies.differences import Found, differences_of, uses_device
from distprof.analysis.speed.latencies.prompts import prompt_steps
from distprof.analysis.speed.latencies.series import Series
from distprof.analysis.speed.latencies.slowest import FEWEST_SLOW, slowest_of
from distprof.analysis.speed.latency_figures import Example, Unit
from distprof.model.arrays import Integers
from distprof.model.json_part import JsonPart
from distprof.model.process import Process

_MOST_SERIES_COMPARED, _MOST_LOOKED_AT = 4, 16
_LARGE_PART, _SAME_TIME_SHARE = 0.02, 0.5
_MARGIN_NS = 100_000
# Compiling has a finding of its own, and an import is warm-up whenever it comes.
_NEVER_TOLD = (State.COMPILE, State.IMPORT)
# In training these have findings of their own, from the share at which they are worth fixing.
_NOT_TOLD_OF_TRAINING = (
    State.GC,
    State.CHECKPOINT,
    State.LOGGING,
    State.LOADER_WAIT,
    State.COMMUNICATION,
)


class OwnTail(NamedTuple):
    name: str
    unit: Unit
    found: Found
    cause: InFunction
    doings: tuple[Doing, ...]  # What the thread did in the cause's calls.
    lengths: Integers  # Of the slow ones.
    lost_ns: float  # Time in which it held up several requests on one thread counts once.
    total_ns: int  # Of the whole series, likewise.
    example: Example
    is_of_training: bool
    holds_up_the_rest: bool  # Or it is one of many requests, and the replay cannot price it.


def tails_of(job: Job, process: Process, all_series: Sequence[Series]) -> Iterator[OwnTail]:
    """A slow request is also a slow span and a slow step, and is told of once."""
    profile, explained, compared = job.profile(process), NO_INTERVALS, 0
    if len(prompt_steps(job, process)):  # Only its steps are known to be of one sort or the other.
        all_series = [each for each in all_series if each.unit == "step"]
    for series in all_series:
        if series.unit == "step" and profile.serves and len(all_series) > 1:
            continue
        if names.is_named_for_waiting(series.name) and series.unit == "span":
            continue
        if not (slowest := slowest_of(job, process, series)):
            continue
        spans = np.column_stack([series.starts, series.ends])[slowest.slow]
        is_new = covered_by(explained, spans) < _SAME_TIME_SHARE * slowest.excess_ns
        if is_new.sum() < FEWEST_SLOW:
            continue
        for found in differences_of(job, process, series, slowest):
            if covered_by(explained, found.spans).sum() >= _SAME_TIME_SHARE * found.added_ns.sum():
                continue
            explained = merged(explained, found.spans)
            if tail := _tail_of(job, process, series, found):
                yield tail
        if (compared := compared + 1) == _MOST_SERIES_COMPARED:
            return


def _tail_of(job: Job, process: Process, series: Series, found: Found) -> OwnTail | None:
    profile = job.profile(process)
    times = Counter[Doing]()
    for place in np.argsort(-found.added_ns, kind="stable")[:_MOST_LOOKED_AT].tolist():
        thread = profile.threads.get(int(series.threads[found.hits[place]]), profile.main)
        times.update(thread.doings(*found.spans[place : place + 1].T))
    states = Counter[State]()
    for doing, time_ns in times.items():
        states[doing.state] += time_ns
    state = max(states, key=states.__getitem__, default=State.RUNNING)
    doings = tuple(d for d, ns in times.most_common() if ns >= _LARGE_PART * times.total())
    stage = doings[0].stage if doings else Stage.OTHER
    is_own = names.is_programs(found.function)
    if state in _NEVER_TOLD or (profile.trains and state in _NOT_TOLD_OF_TRAINING):
        return None
    if stage == Stage.DATA and found.function.is_torchs:  # Each epoch starts its loader anew.
        return None
    kind = kind_of(Doing(None, stage, state))
    if is_own or not found.owner:
        cause = InFunction(kind, found.function, state, stage)
    else:
        cause = InFunction(kind, found.owner, state, stage, found.function)
    lengths = series.lengths[found.hits]
    typical = int(found.hits[np.argsort(lengths, kind="stable")[len(lengths) // 2]])
    lost_ns, total_ns = float(found.added_ns.sum()), int(series.lengths.sum())
    if series.overlaps:
        lost_ns = min(lost_ns, covered_ns(found.spans))
        total_ns = covered_ns(np.column_stack([series.starts, series.ends]))
    return OwnTail(
        series.name,
        series.unit,
        found,
        cause,
        doings,
        lengths,
        lost_ns,
        total_ns,
        _example(job, process, series, typical),
        profile.trains,
        not profile.serves and (len(process.steps) > 0 or uses_device(process)),
    )


def _example(job: Job, process: Process, series: Series, place: int) -> Example:
    start_ns, stop_ns = int(series.starts[place]), int(series.ends[place])
    part = next((each for each in process.parts if each.stop_ns > start_ns), process.parts[-1])
    inputs, origin_ns, step = job.recordings, job.recordings_start_ns, None
    if isinstance(part, JsonPart):
        inputs, origin_ns = (part.file.path,), part.file.start_ns
    elif series.unit == "step":
        step = int(job.steady_steps(process)[place, 0])
    first_ns = max(start_ns - origin_ns - _MARGIN_NS, 0)
    return Example(inputs, first_ns, stop_ns - origin_ns + _MARGIN_NS, step)
