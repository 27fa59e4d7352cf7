"""A suspect that the replay has found costly, as a finding: its ranks, steps and function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sized
from dataclasses import replace

import numpy as np

from distprof.analysis.profile.classify import Stage, State
from distprof.analysis.replay.nodes import Kind
from distprof.analysis.speed import libraries
from distprof.analysis.speed.causes import cause_of, kind_of, most_telling
from distprof.analysis.speed.findings import (
    Cause,
    CauseKind,
    Delay,
    Evidence,
    Extent,
    Finding,
    FindingKind,
    InFunction,
    NoCallsRecorded,
    OnDevice,
    Onset,
    Setting,
    SlowTransfers,
    Stall,
)
from distprof.analysis.speed.replayed import Replayed
from distprof.analysis.speed.step_trends import rise_in
from distprof.analysis.speed.suspects.growth import growth_of
from distprof.analysis.speed.suspects.suspect import Suspect, is_in_turn
from distprof.model import Function
from distprof.model.arrays import Floats, Integers, Mask

_KINDS_OF_DELAYS: dict[CauseKind, FindingKind] = {
    "gc": "gc",
    "recompile": "recompile",
    "cores": "cores",
}
_KINDS_OF_STALLS: dict[CauseKind, FindingKind] = {
    "data": "data",
    "gc": "gc",
    "checkpoint": "checkpoint",
    "logging": "logging",
}
_LARGE_PART, _SHARE_OF_ONE_KERNEL = 0.2, 0.6
_FACTOR_OF_AN_ONSET = 3


def finding_of(replayed: Replayed, suspect: Suspect, lost_ns: float) -> Finding:
    graph, cells_ns = replayed.graph, suspect.cells_ns
    by_rank, by_step = cells_ns.sum(axis=1), cells_ns.max(axis=0)
    order = np.argsort(-by_rank, kind="stable")
    places = order[suspect.is_culprit[order]].tolist()
    is_hit = by_step > max(by_step.max() / 100, min(1e6, by_step.max() / 2))

    worst, spared = places[0] if suspect.example is None else suspect.example, int(order[-1])
    columns = is_hit & (cells_ns[worst] > 0)
    is_own = graph.places_of(suspect.entries) == worst
    usual = (spared, columns) if not by_rank[spared] else (worst, ~columns)
    if trend := suspect.trend:
        every = np.arange(len(columns))
        columns, usual = np.isin(every, trend.after), (worst, np.isin(every, trend.before))
    cause = suspect.cause or (
        cause_in(replayed, suspect.entries[is_own], suspect.cut_ns[is_own], (worst, columns), usual)
        if suspect.cut_ns[is_own].sum() >= by_rank[worst] / 2
        else SlowTransfers("all_reduce")
    )
    count, in_turn = len(replayed.processes), is_in_turn(cells_ns)
    is_of_most = len(places) > count / 2 and cause.kind in _KINDS_OF_STALLS and not in_turn
    evidence: Evidence
    extent = extent_of(replayed, places)
    kind: FindingKind
    if suspect.evidence:
        evidence, places = replace(suspect.evidence, extent=extent), sorted(places)
        is_setting = isinstance(evidence, Setting) and evidence.name != "graph_breaks"
        kind = "setting" if is_setting else "host"
    elif trend:
        kind, evidence = "growth", growth_of(replayed, _main_series(suspect, worst), trend, extent)
        places = sorted(places)
    elif suspect.is_shared or is_of_most or (len(places) == count and cause.kind == "data"):
        kind, evidence = (
            _KINDS_OF_STALLS.get(cause.kind, "stall"),
            Stall(replayed.step_count, extent),
        )
        places = sorted(places)
    else:
        kind = _KINDS_OF_DELAYS.get(cause.kind, "straggler")
        evidence = Delay(
            int(is_hit.sum()) * (len(is_hit) > 1 or replayed.step_count),
            replayed.step_count or None,
            in_turn,
            _onset_in(replayed, by_step),
        )
    return replayed.finding(kind, places, cause, evidence, lost_ns, is_hit)


def extent_of(replayed: Replayed, places: Sized) -> Extent | None:
    count = len(replayed.processes)
    if len(places) <= max(count / 2, 1):
        return None
    return "every rank" if len(places) == count else "most ranks"


def _main_series(suspect: Suspect, place: int) -> Floats | None:
    """By step, of the one kind of work that has nearly all of it."""
    kinds = suspect.graph.work["kind"][suspect.entries]
    sums = np.bincount(kinds, suspect.cut_ns)
    if sums.max() < (1 - _LARGE_PART) * sums.sum():
        return None
    series: Floats = suspect.graph.sums(suspect.entries[kinds == sums.argmax()])[place]
    return np.nan_to_num(series)


def _onset_in(replayed: Replayed, by_step: Floats) -> Onset | None:
    rise = rise_in(by_step) if replayed.step_count else None
    if rise and np.median(by_step[rise.after]) > _FACTOR_OF_AN_ONSET * np.median(
        by_step[rise.before]
    ):
        return Onset(int(replayed.graph.numbers[rise.first]), rise.is_gradual)
    return None


def cause_in(
    replayed: Replayed,
    entries: Integers,
    weights: Floats,
    slow: tuple[int, Mask],
    usual: tuple[int, Mask],
) -> Cause:
    """Of a surplus in those rows of work. `slow` and `usual` are each a rank and its steps."""
    graph, job = replayed.graph, replayed.job
    sums = np.bincount(graph.work["kind"][entries], weights)
    own = {kind.key: kind for kind in graph.ranks[slow[0]].fragment.kinds}
    large = [
        own.get(graph.kinds[number].key, graph.kinds[number])
        for place, number in enumerate(np.argsort(-sums).tolist())
        if sums[number] > _LARGE_PART * sums.sum() or place == 0
    ]
    if large[0].is_on_device:
        return _on_device(replayed, large, slow[0], usual[0], float(sums.sum()))
    process, stretches = replayed.processes[slow[0]], replayed.stretches(*slow)
    doing = most_telling([kind.doing for kind in large if not kind.is_on_device])
    if len(job.profile(process).main.edges) < 2:
        return NoCallsRecorded()
    cause = cause_of(job, process, doing, *stretches.T)
    if isinstance(cause, InFunction) and doing.state == State.RUNNING:
        other = replayed.processes[usual[0]], replayed.stretches(*usual)
        return libraries.within(job, cause, doing, (process, stretches), other)
    return cause


def _on_device(
    replayed: Replayed, kinds: list[Kind], slow: int, usual: int, excess_ns: float
) -> Cause:
    own, theirs = replayed.graph.ranks[slow], replayed.graph.ranks[usual]
    has_stages = own.device_seen_by != "collectives"
    stage = kinds[0].doing.stage if len(kinds) == 1 and has_stages else Stage.OTHER
    launchers = {kind.doing.function for kind in kinds}
    launcher = launchers.pop() if len(launchers) == 1 else None
    launcher = None if launcher and launcher.qualified_name in libraries.OUTER_NAMES else launcher
    if own.device_seen_by == "stamps" and launcher and slow != usual:
        # Stamps know only who ran the model, which tells nothing if its peers do so too.
        theirs_too = (kind.doing.function for kind in theirs.fragment.kinds if kind.is_on_device)
        launcher = (
            None if launcher.label in (each and each.label for each in theirs_too) else launcher
        )
    cause = OnDevice(kind_of(kinds[0].doing) if has_stages else "unknown", stage, launcher)
    more = own.kernel_ns - theirs.kernel_ns
    if slow == usual:  # Then only a copy can be told from the usual work.
        more = Counter({name: ns for name, ns in own.kernel_ns.items() if "HtoD" in name})
    for name, time_ns in more.most_common(1):
        is_new = slow == usual or time_ns > theirs.kernel_ns[name] or not launcher
        if is_new and time_ns >= _SHARE_OF_ONE_KERNEL * max(more.total(), excess_ns):
            return replace(cause, kernel=Function("kernel", name))
    return cause
