"""What bounds a job, and what would be gained by putting each of its faults right."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from distprof.analysis.profile.job import Job
from distprof.analysis.replay.balance import balanced
from distprof.analysis.replay.division import UNSPLIT
from distprof.analysis.replay.graph import Scenario
from distprof.analysis.replay.rank_graph import summarize
from distprof.analysis.replay.rounds import Rounds
from distprof.analysis.speed.blame import finding_of
from distprof.analysis.speed.bound import Bound, bound_of
from distprof.analysis.speed.causes import rival_thread
from distprof.analysis.speed.figures import Pipeline, ReplayedStep
from distprof.analysis.speed.findings import Finding, Setting
from distprof.analysis.speed.idle_device import idle_device
from distprof.analysis.speed.latencies.summary import Latencies
from distprof.analysis.speed.latency_figures import Latency
from distprof.analysis.speed.layer_figures import Layer
from distprof.analysis.speed.layers.summary import LayerTimes
from distprof.analysis.speed.notes import HiddenDelays, Note, notes_on
from distprof.analysis.speed.overheads.settings import Settings
from distprof.analysis.speed.overheads.syncs import syncs
from distprof.analysis.speed.overheads.tiny_loops import tiny_loops
from distprof.analysis.speed.recompiles import Recompiled, recompile_findings, recompiled_in
from distprof.analysis.speed.replayed import Replayed, Summary
from distprof.analysis.speed.suspects.families import families_of
from distprof.analysis.speed.suspects.search import suspects_of
from distprof.analysis.speed.suspects.suspect import Suspect
from distprof.analysis.speed.transfers import slow_transfers
from distprof.analysis.speed.uneven import ModelWork, pipeline_of
from distprof.model.process import Process

_MOST_SUSPECTS, _MOST_LONE_PROCESSES = 24, 8
_LEAST_HIDDEN_SHARE, _SHARE_OF_SYNCS = 0.1, 0.6


@dataclass(frozen=True)
class Diagnosis:
    bound: Bound
    findings: tuple[Finding, ...]  # Costliest first.
    notes: tuple[Note, ...]
    step: ReplayedStep | None
    pipeline: Pipeline | None
    layers: tuple[Layer, ...] = ()
    latencies: tuple[Latency, ...] = ()
    lacks_layers: bool = False  # The model takes the time, and a recording could say where.


class Summaries:
    """Each leader is added while its calls are at hand."""

    def __init__(self, job: Job) -> None:
        self.job, self._rounds = job, Rounds(job)
        self._ranks: list[Summary] = []
        self._recompiled: list[Recompiled] = []
        self._layers, self._latencies = LayerTimes(job), Latencies(job)
        self._settings = Settings(job)

    def add(self, leader: Process) -> None:
        if len(steps := self._rounds.of(leader)):
            graph = summarize(self.job, leader, steps)
            self._ranks.append(Summary(leader, graph, rival_thread(self.job, leader)))
            self._settings.add(leader, steps)
        self._recompiled += recompiled_in(self.job, leader)
        self._layers.add(leader)
        self._latencies.add(leader)

    def diagnosis(self) -> Diagnosis:
        teams = [self._ranks] if self._ranks else []
        if not self.job.has_ranks:  # Then each runs by itself. The longest stands for the job.
            longest = sorted(self._ranks, key=lambda each: -each.graph.parts_ns.sum())
            teams = [[each] for each in longest[:_MOST_LONE_PROCESSES]]
        if not teams:
            return Diagnosis(bound_of(None, ()), (), (), None, None)
        replays = [Replayed(self.job, team) for team in teams]
        first, notes = replays[0], list[HiddenDelays]()
        findings = list(recompile_findings(first, self._recompiled))
        for replayed in replays:
            if replayed.is_sound:
                overheads = [*self._settings.suspects(replayed), *tiny_loops(replayed)]
                findings += _findings_of(replayed, overheads, bool(self._recompiled), notes)
        findings = self._latencies.without_replaced(replays, findings)
        findings += self._latencies.findings(replays, tuple(findings))
        findings += self._layers.findings(replays, tuple(findings))
        findings.sort(key=lambda finding: -finding.lost_ns)
        bound = bound_of(first, findings, max((each.share for each in notes), default=0))
        layers, is_pass = self._layers.rows(), first.graph.of_kinds(lambda k: k.doing.stage.is_pass)
        is_of_model = np.nanmean(first.graph.sums(is_pass)) > first.step_ns / 2
        return Diagnosis(
            bound,
            tuple(findings),
            (*notes, *notes_on(first)),
            _step_of(first),
            pipeline_of(first),
            layers,
            self._latencies.rows(),
            bool(is_of_model and self.job.has_recordings and not layers),
        )


def diagnose(job: Job) -> Diagnosis:
    summaries = Summaries(job)
    for leader in job.leaders:
        summaries.add(leader)
    return summaries.diagnosis()


def _findings_of(
    replayed: Replayed, overheads: list[Suspect], has_recompiles: bool, notes: list[HiddenDelays]
) -> list[Finding]:
    graph, families = replayed.graph, families_of(replayed)
    suspects = *overheads, *suspects_of(replayed, families)
    likely = (each for each in suspects if each.most_ns >= each.least_ns)
    unsplit_ns = replayed.parts_ns[:, UNSPLIT].min()
    findings, hidden, fixed, explained = [], [], graph.untraced, graph.untraced
    for suspect in sorted(likely, key=_most_telling_first)[:_MOST_SUSPECTS]:
        if not isinstance(suspect.evidence, Setting):
            suspect.leave_out(explained)
        if suspect.most_ns < suspect.least_ns:
            continue
        scenario = suspect.put_right()
        if (lost_ns := min(graph.gain(scenario), suspect.most_gain_ns)) < suspect.least_ns:
            hidden.append(suspect)
            continue
        # The time may have gone to a rank that is not here, which would then still be late.
        if (
            not suspect.is_shared
            and unsplit_ns > lost_ns / 2
            and len(replayed.processes) < replayed.job.world_size
        ):
            continue
        fixed, finding = fixed.and_also(scenario), finding_of(replayed, suspect, lost_ns)
        if _says_why(suspect):
            explained = explained.and_also(scenario)
        if not (finding.kind == "recompile" and has_recompiles):
            findings.append(finding)
    notes += _hidden_delays(replayed, hidden, fixed)
    model = {kind for family in families if family.is_model for kind in family.members}
    is_model = graph.of_kinds(model.__contains__)
    return [
        *findings,
        *ModelWork(replayed, is_model, fixed).findings(),
        *_on_the_host(replayed, fixed),
        *slow_transfers(replayed),
    ]


def _on_the_host(replayed: Replayed, fixed: Scenario) -> list[Finding]:
    """An idle GPU is not told of again if the host's waits for it are why."""
    waits = list(syncs(replayed, fixed))
    waits_ns = sum(each.lost_ns for each in waits)
    idle = (f for f in idle_device(replayed, fixed) if waits_ns < _SHARE_OF_SYNCS * f.lost_ns)
    return [*waits, *idle]


def _says_why(suspect: Suspect) -> bool:
    """Then the same time is not told of again as a stall.

    Workers and a cheaper function are two remedies for slow loading, so both are told.
    """
    evidence = suspect.evidence
    return bool(suspect.trend) or (isinstance(evidence, Setting) and evidence.name != "num_workers")


def _most_telling_first(suspect: Suspect) -> tuple[bool, bool, bool, float]:
    is_setting = isinstance(suspect.evidence, Setting)
    return not is_setting, not suspect.trend, not suspect.evidence, -suspect.most_ns


def _hidden_delays(
    replayed: Replayed, suspects: list[Suspect], fixed: Scenario
) -> list[HiddenDelays]:
    """Delays that cost nothing alone, since another is as long, but much together."""
    graph = replayed.graph
    suspects = [each for each in suspects if each.is_plain and not each.is_shared]
    # If every rank has some such work, they merely share it out.
    if not suspects or np.any([each.cells_ns.any(axis=1) for each in suspects], axis=0).all():
        return []
    together = fixed
    for suspect in suspects:
        together = together.and_also(suspect.put_right())
    after_ns = graph.run(together)
    if (share := (graph.run(fixed) - after_ns) / replayed.total_ns) < _LEAST_HIDDEN_SHARE:
        return []
    delays = tuple(finding_of(replayed, each, 0) for each in suspects[:3])
    return [
        HiddenDelays(
            delays, after_ns / max(replayed.step_count, 1), bool(replayed.step_count), share
        )
    ]


def _step_of(replayed: Replayed) -> ReplayedStep | None:
    if not replayed.step_count:
        return None
    graph = replayed.graph
    # Evening out may by chance undo a lucky overlap.
    balanced_ns = min(graph.run(balanced(graph)), graph.untraced_ns)
    totals = graph.measured_ns, graph.replayed_ns, graph.untraced_ns, balanced_ns
    return ReplayedStep(*(each / replayed.step_count / 1e9 for each in totals))
