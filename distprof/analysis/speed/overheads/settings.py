"""What each rule finds on each rank, as suspects for the replay."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from distprof.analysis.profile.classify import Stage, State
from distprof.analysis.profile.intervals import NO_INTERVALS
from distprof.analysis.profile.job import Job
from distprof.analysis.replay.nodes import Kind
from distprof.analysis.speed.findings import InFunction, Setting
from distprof.analysis.speed.overheads.rules import RULES, Rule, Spent
from distprof.analysis.speed.replayed import Replayed
from distprof.analysis.speed.step_doings import doings_by_step
from distprof.analysis.speed.surplus import quickest
from distprof.analysis.speed.suspects.stalls import least_loss_ns
from distprof.analysis.speed.suspects.suspect import Suspect
from distprof.model.arrays import Floats, Integers
from distprof.model.process import Process

_TOLD_APART = State.GC, State.COMPILE


class _Found(NamedTuple):
    spent: Spent  # Without its stretches.
    work_ns: dict[Kind, Floats]  # By step.


class Settings:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._found: dict[Rule, dict[Process, _Found]] = defaultdict(dict)

    def add(self, leader: Process, steps: Integers) -> None:
        for rule in RULES:
            if spent := rule.find(self._job, leader):
                times = doings_by_step(self._job.profile(leader).main, steps, spent.stretches)
                work_ns = {
                    Kind(doing): each * spent.share
                    for doing, each in times.items()
                    if doing.state not in _TOLD_APART
                }
                self._found[rule][leader] = _Found(spent._replace(stretches=NO_INTERVALS), work_ns)

    def suspects(self, replayed: Replayed) -> Iterator[Suspect]:
        for rule, by_process in self._found.items():
            found = {n: by_process[p] for n, p in enumerate(replayed.processes) if p in by_process}
            if found:
                yield _suspect(replayed, rule, found)


def _suspect(replayed: Replayed, rule: Rule, found: dict[int, _Found]) -> Suspect:
    graph = replayed.graph
    numbers: dict[Hashable, int] = {kind.key: n for n, kind in enumerate(graph.kinds)}
    by_kind: dict[int, Floats] = defaultdict(lambda: np.zeros(graph.shape))
    is_skipped = [np.zeros(len(rank.rows), bool) for rank in graph.ranks]
    for place, (spent, work_ns) in found.items():
        columns = np.searchsorted(graph.numbers, graph.ranks[place].steps[:, 0])
        is_skipped[place] = np.isin(graph.ranks[place].rows, spent.collectives)
        for kind, times_ns in work_ns.items():
            if kind.key in numbers:
                by_kind[numbers[kind.key]][place, columns] += times_ns
    # Workers that lose their start are early for every batch after it.
    if any(graph.kinds[number].doing.stage == Stage.DATA for number in by_kind):
        for number in np.unique(graph.work["kind"][graph.is_wait]).tolist():
            by_kind.setdefault(number, np.zeros(graph.shape))
    entries = [np.flatnonzero(graph.work["kind"] == number) for number in by_kind]
    cuts = [graph.spread(own, each) for own, each in zip(entries, by_kind.values(), strict=True)]
    rows, cut_ns = np.concatenate([np.zeros(0, np.int64), *entries]), np.concatenate([[], *cuts])
    if rule.is_usual_alone:
        totals = np.bincount(graph.places_of(rows), cut_ns, graph.shape[0])[:, None].astype(float)
        cut_ns *= (quickest(totals, replayed.teams) / totals.clip(1))[graph.places_of(rows), 0]
    example = max((each.spent for each in found.values()), key=lambda spent: spent.amount)
    return Suspect(
        graph,
        rows,
        cut_ns,
        least_loss_ns(replayed, rule.least_share),
        is_shared=True,
        cause=example.function and InFunction("compute", example.function, State.RUNNING),
        evidence=Setting(rule.name, example.amount),
        skipped=np.flatnonzero(np.concatenate(is_skipped)),
    )
