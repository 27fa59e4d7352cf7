"""Work that takes longer than it did at first, on the quick ranks too."""

from __future__ import annotations

import numpy as np

from distprof.analysis.profile.classify import State
from distprof.analysis.speed import surplus
from distprof.analysis.speed.findings import Extent, Growth, Onset
from distprof.analysis.speed.replayed import Replayed
from distprof.analysis.speed.step_trends import Rise, rise_in
from distprof.analysis.speed.suspects.families import Family
from distprof.analysis.speed.suspects.stalls import least_loss_ns
from distprof.analysis.speed.suspects.suspect import Suspect, Trend
from distprof.model.arrays import Floats, Integers

_LEAST_SHARE, _LEAST_RISE_OF_STEP = 0.05, 0.15
_FACTOR, _FACTOR_ON_DEVICE = 1.5, 1.1
_MOST_NOISE_OF_A_HOST = 2  # A shared host's speed wanders by up to this much.
_SPIKE_FACTOR = 1.5
_LEAST_SHARE_OF_A_YARDSTICK = 1e-3


def growth_in(replayed: Replayed, family: Family) -> Suspect | None:
    graph = replayed.graph
    if not replayed.step_count:
        return None
    (_, _, state), is_on_device = family.example
    needs_core = not (is_on_device or state.is_idle)
    # Threads that outnumber the cores spin for each other, for longer or shorter as it happens.
    if (
        needs_core
        and family.is_model
        and any(map(replayed.job.threads_that_fit, replayed.processes))
    ):
        return None
    own = graph.sums(family.entries)
    measured, series = (
        np.nanmean(surplus.quickest(each, family.teams), axis=0)
        for each in (own, own * _shares_with_core(replayed) if needs_core else own)
    )
    every, present = np.arange(len(series)), np.flatnonzero(series > series.max() / 100)
    # What runs only now and then, as validation does, is compared with its own earlier turns.
    for columns in (every, present)[: 1 + (2 * len(present) <= len(every))]:
        if not (rise := rise_in(series[columns])):
            continue
        trend, factor = trend_of(rise, columns), _FACTOR_ON_DEVICE if is_on_device else _FACTOR
        before, after = levels_of(series, trend)
        if has_risen(replayed, measured, trend, factor, needs_core) and (
            is_on_device or after >= factor * before * _slowing_of_host(replayed, family, trend)
        ):
            cut_ns = _added(replayed, family, trend, columns[rise.first :])
            least_ns = least_loss_ns(replayed, _LEAST_SHARE)
            most_ns = replayed.lengthening_ns(columns[rise.first :], trend.before)
            return Suspect(
                graph,
                family.entries,
                cut_ns,
                least_ns,
                is_shared=True,
                trend=trend,
                most_gain_ns=most_ns,
            )
    return None


def growth_of(
    replayed: Replayed, series: Floats | None, trend: Trend, extent: Extent | None
) -> Growth:
    return Growth(
        Onset(int(replayed.graph.numbers[trend.first]), trend.is_gradual),
        extent,
        (replayed.measured_step_ns(trend.before), replayed.measured_step_ns(trend.after)),
        None if series is None else levels_of(series, trend),
    )


def trend_of(rise: Rise, columns: Integers) -> Trend:
    first = int(columns[rise.first])
    return Trend(first, rise.is_gradual, columns[rise.before], columns[rise.after])


def has_risen(
    replayed: Replayed, series: Floats, trend: Trend, factor: float, needs_core: bool
) -> bool:
    """By so much, and the steps with it. What only lacked a core did not grow."""
    core_waits = np.nan_to_num(replayed.graph.core_waits).mean(axis=0) * needs_core
    before, after = levels_of(series, trend)
    after -= max(np.diff(levels_of(core_waits, trend))[0], 0)
    first_ns, last_ns = (replayed.measured_step_ns(each) for each in (trend.before, trend.after))
    rise_ns = min(after - before, last_ns - first_ns)
    return rise_ns >= _LEAST_RISE_OF_STEP * first_ns and after >= factor * before


def levels_of(series: Floats, trend: Trend) -> tuple[float, float]:
    return float(np.median(series[trend.before])), float(np.median(series[trend.after]))


def _shares_with_core(replayed: Replayed) -> Floats:
    """By cell: of the time in which the training thread could run, that in which it did."""
    graph = replayed.graph
    running = graph.sums(graph.of_kinds(lambda k: not (k.is_on_device or k.doing.state.is_idle)))
    shares: Floats = np.nan_to_num(1 - graph.core_waits / running.clip(1), nan=1).clip(0.05, 1)
    return shares


def _slowing_of_host(replayed: Replayed, family: Family, trend: Trend) -> float:
    """By the rest of the training thread's work, and by the optimizer, which no batch lengthens."""
    graph, steps = replayed.graph, replayed.graph.shape[1]
    keys = graph.work["kind"].astype(np.int64) * steps + graph.work["cell"] % steps
    work_ns = graph.untraced.work_ns * _shares_with_core(replayed).ravel()[graph.work["cell"]]
    sums = np.bincount(keys, work_ns, len(graph.kinds) * steps).reshape(-1, steps)
    before, after = (np.median(sums[:, each], axis=1) for each in (trend.before, trend.after))
    is_yardstick = before >= _LEAST_SHARE_OF_A_YARDSTICK * before.sum()
    is_yardstick &= [
        not kind.is_on_device
        and kind.doing.state == State.RUNNING
        and (kind not in family.members or (family.is_model and not kind.doing.stage.is_pass))
        for kind in graph.kinds
    ]
    ratios = (after / before.clip(1))[is_yardstick]
    return float(np.clip(np.median(ratios), 1, _MOST_NOISE_OF_A_HOST)) if len(ratios) else 1


def _added(replayed: Replayed, family: Family, trend: Trend, late: Integers) -> Floats:
    """For each of the family's rows of work. Spikes are another finding's."""
    graph = replayed.graph

    def beyond_start(entries: Integers) -> Floats:
        own, added = graph.sums(entries), np.zeros(graph.shape)
        before, after = (surplus.medians(own[:, each]) for each in (trend.before, trend.after))
        most = _SPIKE_FACTOR * np.fmax(after - before, 0)
        added[:, late] = np.nan_to_num(own[:, late] - before[:, None]).clip(0, most[:, None])
        return added

    parts = [(entries, beyond_start(entries)) for entries in family.members.values()]
    whole = np.sum([added for _, added in parts], axis=0)
    scale = (beyond_start(family.entries) / whole.clip(1)).clip(0, 1)
    return np.concatenate([graph.spread(entries, added * scale) for entries, added in parts])
