"""Steps in which transfers took far longer than usual, though every rank had come."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from distprof.analysis.replay.balance import usual_transfers
from distprof.analysis.speed.blame import extent_of
from distprof.analysis.speed.findings import Finding, SlowTransfers, Stall
from distprof.analysis.speed.replayed import Replayed
from distprof.analysis.speed.step_trends import rise_in
from distprof.analysis.speed.suspects.growth import growth_of, has_risen, levels_of, trend_of
from distprof.analysis.speed.suspects.stalls import least_loss_ns
from distprof.model import native
from distprof.model.arrays import Floats

_LEAST_SHARE, _LEAST_SPIKE_NS, _SLOW_FACTOR = 0.1, 50e6, 5
_FACTOR_OF_GROWTH = 3


def slow_transfers(replayed: Replayed) -> Iterable[Finding]:
    return [*_growth(replayed)] or _spikes(replayed)


def _growth(replayed: Replayed) -> Iterator[Finding]:
    graph = replayed.graph
    own = graph.untraced.transfers * ~replayed.job.lack_ranks(graph.rows)
    columns, count = graph.row_cells % graph.shape[1], graph.shape[1]
    series = np.bincount(columns, own, count) / graph.has_step.sum(axis=0)
    if not (replayed.step_count and (rise := rise_in(series))):
        return
    trend = trend_of(rise, np.arange(count))
    if not has_risen(
        replayed, series, trend, _FACTOR_OF_GROWTH, not graph.rows["is_on_device"].all()
    ):
        return
    is_late = np.arange(count) >= trend.first
    excess = own * ((1 - levels_of(series, trend)[0] / series.clip(1)).clip(0) * is_late)[columns]
    lost_ns = graph.gain(replace(graph.untraced, transfers=graph.untraced.transfers - excess))
    if lost_ns >= least_loss_ns(replayed, _LEAST_SHARE):
        places = np.unique(graph.row_cells[excess > 0] // count).tolist()
        evidence = growth_of(replayed, series, trend, extent_of(replayed, places))
        yield replayed.finding(
            "growth", places, _cause(replayed, excess), evidence, lost_ns, is_late
        )


def _cause(replayed: Replayed, excess: Floats) -> SlowTransfers:
    return SlowTransfers(
        native.OPERATIONS[np.bincount(replayed.graph.rows["operation"], excess).argmax()]
    )


def _spikes(replayed: Replayed) -> Iterator[Finding]:
    graph, usual = replayed.graph, usual_transfers(replayed.graph)
    excess = (graph.untraced.transfers - usual) * (graph.untraced.transfers > _SLOW_FACTOR * usual)
    # A transfer on the CPU also waits for a core, and one that lacks a rank may wait for that.
    excess *= ~replayed.job.lack_ranks(graph.rows)
    cells = np.bincount(graph.row_cells, excess, graph.has_step.size).reshape(graph.shape)
    is_spike = cells - np.nan_to_num(graph.core_waits) >= max(_LEAST_SPIKE_NS, replayed.step_ns / 2)
    if not (replayed.step_count and is_spike.any()):
        return
    excess *= is_spike.ravel()[graph.row_cells]
    lost_ns = graph.gain(replace(graph.untraced, transfers=graph.untraced.transfers - excess))
    if lost_ns >= _LEAST_SHARE * replayed.total_ns:
        places, hit = np.flatnonzero(is_spike.sum(axis=1)).tolist(), is_spike.sum(axis=0) > 0
        evidence = Stall(replayed.step_count, extent_of(replayed, places))
        yield replayed.finding("stall", places, _cause(replayed, excess), evidence, lost_ns, hit)
