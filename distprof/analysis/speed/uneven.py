"""Work that is needed, but badly shared out: between a pipeline's stages, or from step to step."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from distprof.analysis.profile.classify import Stage
from distprof.analysis.replay.balance import balanced, evened
from distprof.analysis.replay.division import Parts
from distprof.analysis.replay.graph import Scenario
from distprof.analysis.speed.blame import cause_in
from distprof.analysis.speed.figures import Pipeline, PipelineStage
from distprof.analysis.speed.findings import Finding, HeavyStage, Imbalance
from distprof.analysis.speed.replayed import Replayed
from distprof.analysis.speed.surplus import medians
from distprof.model.arrays import Floats, Integers, Mask

_LEAST_SHARE, _LEAST_SHARE_IF_REMOVED, _LEAST_STAGE_MARGIN = 0.05, 0.1, 0.1
_LEAST_SHARE_OF_BATCHES, _LEAST_SHARE_OF_ANY_WORK = 0.08, 0.15
_LEAST_CORRELATION, _FEWEST_STEPS = 0.6, 4
_STANDARD_ERRORS, _LEAST_SPEED = 3, 0.25


class ModelWork:
    """The model's work: on the GPU if there is one, and otherwise on the host."""

    def __init__(self, replayed: Replayed, is_model: Mask, others_fixed: Scenario) -> None:
        """What other findings have taken out of `others_fixed` is not told of again."""
        self._replayed, graph = replayed, replayed.graph
        on_device = graph.of_kinds(lambda kind: kind.is_on_device)
        self._picked = is_model & (on_device if on_device.any() else True)
        self._usual_ns = others_fixed.work_ns
        stages = graph.stages
        self._parts = {
            Stage(stage): self._picked & (stages == stage)
            for stage in np.unique(stages[self._picked]).tolist()
        }
        self._sums = graph.sums(self._picked, self._usual_ns)

    def findings(self) -> Iterator[Finding]:
        if len(self._replayed.processes) > 1 and self._picked.any():
            imbalance = next(self._imbalance(), None)
            yield from filter(None, [imbalance, *self._heavy_stage(imbalance)])

    def _priced(self, work_ns: Floats) -> float:
        graph = self._replayed.graph
        changed = graph.untraced.work_ns + work_ns - self._usual_ns
        return graph.gain(graph.untraced.with_work(changed.clip(0)))

    def _by_stage(self, sums: Floats, stages: Integers) -> Floats:
        """For a stage's middle rank, so that one slow replica does not count."""
        means = np.nanmean(sums, axis=1)
        by_stage = (np.sort(means[stages == stage]) for stage in range(stages.max() + 1))
        return np.array([own[(len(own) - 1) // 2] for own in by_stage])

    def _heavy_stage(self, imbalance: Finding | None) -> Iterator[Finding]:
        replayed, graph, stages = self._replayed, self._replayed.graph, self._replayed.stages
        if stages is None:
            return
        busy = self._by_stage(self._sums, stages)
        heaviest = int(busy.argmax())
        others = np.arange(len(busy)) != heaviest
        whole = self._by_stage(
            _busy_times(replayed)[:, None], stages
        )  # With all else that it does.
        if any(
            each[heaviest] < (1 + _LEAST_STAGE_MARGIN) * each[others].mean()
            for each in (busy, whole)
        ):
            return
        stage_of = stages[graph.places_of()]
        even_ns, cut_ns = self._usual_ns.copy(), self._usual_ns.copy()
        for part in self._parts.values():
            own = self._by_stage(graph.sums(part, self._usual_ns), stages)
            # What moves is the same in every step, and is divided as the stage's work is.
            shares = evened(graph, self._usual_ns, part, stages, np.ones(len(stages)))[part]
            even_ns[part] += shares * (own.mean() - own)[stage_of[part]]
            surplus_ns = max(own[heaviest] - own[others].mean(), 0)
            cut_ns[part] -= shares * surplus_ns * (stage_of[part] == heaviest)
        lost_ns, removed_ns = self._priced(even_ns), self._priced(cut_ns)
        least_ns, with_batches_ns = _LEAST_SHARE * replayed.total_ns, None
        if imbalance:  # It may hide the stage's cost.
            gain_ns = self._priced(even_ns + self._evened(self._usual_ns) - self._usual_ns)
            if gain_ns - imbalance.lost_ns >= least_ns:
                with_batches_ns = (replayed.total_ns - gain_ns) / graph.shape[1]
        # With few microbatches, work takes as long on any stage.
        can_move = lost_ns >= least_ns or with_batches_ns is not None
        if not can_move and (lost_ns := removed_ns) < _LEAST_SHARE_IF_REMOVED * replayed.total_ns:
            return

        # A kind's surplus, laid on one of its rows of work.
        entries = np.flatnonzero(self._picked)
        weights = (
            np.where(stage_of[entries] == heaviest, 1, -1 / others.sum()) * self._usual_ns[entries]
        )
        kinds, firsts = np.unique(graph.work["kind"][entries], return_index=True)
        more = np.bincount(graph.work["kind"][entries], weights)[kinds].clip(0)
        places, every = np.flatnonzero(stages == heaviest), np.ones(graph.shape[1], bool)
        light = int(np.flatnonzero(stages == np.argsort(busy)[(len(busy) - 1) // 2])[0])
        cause = cause_in(
            replayed, entries[firsts], more / len(places), (int(places[0]), every), (light, every)
        )
        without_ns = (replayed.total_ns - removed_ns) / graph.shape[1]
        evidence = HeavyStage(
            heaviest,
            len(busy),
            whole[heaviest],
            whole[others].mean(),
            can_move,
            without_ns,
            with_batches_ns,
        )
        yield replayed.finding("pipeline", places.tolist(), cause, evidence, lost_ns, every)

    def _imbalance(self) -> Iterator[Finding]:
        replayed, graph = self._replayed, self._replayed.graph
        if replayed.step_count < _FEWEST_STEPS:
            return
        if (
            lost_ns := self._priced(self._evened(self._usual_ns))
        ) < _LEAST_SHARE_OF_BATCHES * replayed.total_ns:
            return
        # Waits for a core make work look uneven too, and so does a core whose speed wanders.
        fed_ns = self._usual_ns.copy()
        if not graph.of_kinds(lambda kind: kind.is_on_device).any():
            shares = np.nan_to_num(1 - graph.core_waits / self._sums.clip(1), nan=1).clip(0.05, 1)
            shares = np.minimum(shares, self._speeds_of_hosts())
            fed_ns[self._picked] *= shares.ravel()[graph.work["cell"][self._picked]]
        is_of_batches = self._vary_together(fed_ns)
        least_share = _LEAST_SHARE_OF_BATCHES if is_of_batches else _LEAST_SHARE_OF_ANY_WORK
        if self._gain_from(fed_ns) < least_share * replayed.total_ns:
            return

        more = self._sums - np.nanmean(self._sums, axis=1)[:, None]
        spread = np.nansum(more.clip(0), axis=1)
        places = np.argsort(-spread, kind="stable").tolist()
        worst = places[0]
        entries = np.flatnonzero(self._picked & (graph.places_of() == worst))
        signs = np.nan_to_num(more[worst])[graph.work["cell"][entries] % graph.shape[1]]
        weights = self._usual_ns[entries] * signs / np.nanmax(more[worst])
        cause = cause_in(
            replayed, entries, weights, (worst, more[worst] > 0), (worst, more[worst] < 0)
        )
        least_ns, most_ns = np.nanquantile(
            self._sums[replayed.teams == replayed.teams[worst]], [0.1, 0.9]
        )
        evidence = Imbalance(least_ns, most_ns, is_of_batches)
        yield replayed.finding("imbalance", places, cause, evidence, lost_ns, replayed.every_step)

    def _speeds_of_hosts(self) -> Floats:
        """By cell, and at most 1. The optimizer has the same work in every step."""
        graph = self._replayed.graph
        own = graph.sums(graph.stages == Stage.OPTIMIZER, self._usual_ns)
        usual = medians(own)[:, None]
        speeds: Floats = np.where((own > 0) & (usual > 0), usual / own.clip(1), 1).clip(
            _LEAST_SPEED, 1
        )
        return speeds

    def _gain_from(self, work_ns: Floats) -> float:
        graph = self._replayed.graph
        before, after = (
            graph.run(graph.untraced.with_work(w)) for w in (work_ns, self._evened(work_ns))
        )
        return before - after

    def _evened(self, work_ns: Floats) -> Floats:
        """Over each team's ranks and steps. A rank that is always slower stays so."""
        graph, teams = self._replayed.graph, self._replayed.teams
        for part in self._parts.values():
            sums = graph.sums(part, work_ns)
            means = np.nanmean(sums, axis=1)
            errors = np.nanstd(sums, axis=1) / np.sqrt(graph.has_step.sum(axis=1))
            usual = _team_means(means, teams)
            is_apart = np.abs(means - usual) > _STANDARD_ERRORS * _team_means(errors, teams)
            work_ns = evened(graph, work_ns, part, teams, np.where(is_apart, means, usual))
        return work_ns

    def _vary_together(self, work_ns: Floats) -> bool:
        """A longer batch lengthens both forward and backward. Noise hits one or the other."""
        if not self._parts.keys() >= {Stage.FORWARD, Stage.BACKWARD}:
            return False
        graph = self._replayed.graph
        sums = (
            graph.sums(self._parts[stage], work_ns) for stage in (Stage.FORWARD, Stage.BACKWARD)
        )
        forward, backward = (np.nan_to_num(s - np.nanmean(s, axis=1)[:, None]) for s in sums)
        scale = np.sqrt((forward**2).sum() * (backward**2).sum())
        return bool((forward * backward).sum() > _LEAST_CORRELATION * scale)


def _team_means(values: Floats, teams: Integers) -> Floats:
    means: Floats = (np.bincount(teams, values) / np.bincount(teams))[teams]
    return means


def _busy_times(replayed: Replayed) -> Floats:
    """By rank, in a step."""
    parts = Parts(*replayed.parts_ns.T)
    busy: Floats = (parts.compute + parts.input + parts.host) / replayed.graph.has_step.sum(axis=1)
    return busy


def pipeline_of(replayed: Replayed) -> Pipeline | None:
    if replayed.stages is None:
        return None
    graph, stages, busy = replayed.graph, [], _busy_times(replayed)
    for stage in range(replayed.stages.max() + 1):
        places = np.flatnonzero(replayed.stages == stage).tolist()
        busy_ns = busy[places].mean()
        ranks = tuple(sorted(replayed.processes[place].role.rank for place in places))
        stages.append(
            PipelineStage(
                ranks, float(busy_ns) / 1e9, max(1 - float(busy_ns) / replayed.step_ns, 0)
            )
        )
    # What is left with equal stages and instant transfers.
    ideal = replace(balanced(graph), transfers=np.zeros(len(graph.rows)))
    busy_ns = np.mean([each.busy_seconds for each in stages]) * 1e9 * graph.shape[1]
    return Pipeline(tuple(stages), float(np.clip(1 - busy_ns / max(graph.run(ideal), 1), 0, 1)))
