"""Which of a series are far slower than the usual ones, after warm-up."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from distprof.analysis.profile.classify import State
from distprof.analysis.profile.intervals import covered_by, merged
from distprof.analysis.profile.job import Job
from distprof.analysis.speed.latencies.prompts import prompt_steps
from distprof.analysis.speed.latencies.series import Series
from distprof.model.arrays import Integers, Mask
from distprof.model.process import Process

FEWEST_SLOW, _FEWEST_IN_SERIES, _MOST_SLOW = 2, 20, 2000
_LEAST_EXCESS_NS = 15_000_000
_SLOW_FACTOR, _FACTOR_OVER_MOST, _MOST_PERCENT = 1.5, 1.25, 80
_FEWEST_ON_POOLED_THREAD = 5


class Slowest(NamedTuple):
    slow: Integers  # Places in the series, in order.
    usual: Integers
    excess_ns: Integers  # Of each slow one.
    usual_ns: float


def slowest_of(job: Job, process: Process, series: Series) -> Slowest | None:
    if len(series.starts) < _FEWEST_IN_SERIES:
        return None
    is_steady = ~_are_expected(job, process, series)
    if not is_steady.any():
        return None
    lengths = _own_lengths(job, process, series)
    usual_ns, most_ns = np.percentile(lengths[is_steady], [50, _MOST_PERCENT])
    least_ns = max(
        _SLOW_FACTOR * usual_ns, usual_ns + _LEAST_EXCESS_NS, _FACTOR_OVER_MOST * most_ns
    )
    slow = np.flatnonzero(is_steady & (lengths >= least_ns))
    if len(slow) < FEWEST_SLOW:
        return None
    slow = np.sort(slow[np.argsort(-lengths[slow], kind="stable")[:_MOST_SLOW]])
    usual = np.flatnonzero(is_steady & (lengths < least_ns))
    return Slowest(slow, usual, lengths[slow] - int(usual_ns), usual_ns)


def _are_expected(job: Job, process: Process, series: Series) -> Mask:
    """To be slow. Warm-up is any that began before the first ended, and each thread's first."""
    if series.unit == "step":
        return np.isin(job.steady_steps(process)[:, 0], prompt_steps(job, process))
    is_early: Mask = series.starts < series.ends[0]
    _, firsts, counts = np.unique(series.threads, return_index=True, return_counts=True)
    is_early[firsts[counts >= _FEWEST_ON_POOLED_THREAD]] = True
    if len(process.steps) and not job.profile(process).serves:
        start_ns, stop_ns = job.steady(process)
        is_early |= (series.starts < start_ns) | (series.ends > stop_ns)
    return is_early


def _own_lengths(job: Job, process: Process, series: Series) -> Integers:
    """Without the tracer's time, or waits for a core or for other ranks."""
    profile, lengths = job.profile(process), series.lengths
    if series.unit == "step":
        lengths -= process.core_waits[process.steps[:, 0] >= job.first_steady_step].clip(0)
    order = np.argsort(series.threads, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(series.threads[order])) + 1):
        thread = profile.threads.get(int(series.threads[places[0]]), profile.main)
        spans = np.column_stack([series.starts[places], series.ends[places]])
        lengths[places] -= thread.overhead(*spans.T)
        if job.has_ranks and thread is profile.main:
            in_calls = thread.stretches(thread.states == State.COMMUNICATION)
            lengths[places] -= covered_by(merged(job.waits(process).blocked, in_calls), spans)
    return lengths.clip(0)
