"""A job's time by layer, and the finding about a layer that takes most of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from distprof.analysis.profile.classify import Stage, State
from distprof.analysis.profile.job import Job
from distprof.analysis.speed.findings import Finding, InFunction, OnDevice
from distprof.analysis.speed.layer_figures import Layer
from distprof.analysis.speed.layers.gain import gain_of
from distprof.analysis.speed.layers.heavy import heavy_layer
from distprof.analysis.speed.layers.rank_layers import Measured, measure
from distprof.analysis.speed.layers.rows import rows_of
from distprof.analysis.speed.replayed import Replayed
from distprof.model.process import Process

_LEAST_LOST_SHARE = 0.2
_EXPLAINING_KINDS = ("stall", "host", "setting", "growth", "logging")


class LayerTimes:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._ranks: dict[Process, list[Measured]] = {}

    def add(self, leader: Process) -> None:
        if parts := [each for each in measure(self._job, leader) if each.layers]:
            self._ranks[leader] = parts

    def rows(self) -> tuple[Layer, ...]:
        ranks = list(self._best().values())
        return tuple(rows_of(ranks, bool(self._job.step_ns)).values()) if ranks else ()

    def findings(self, replays: Sequence[Replayed], told: Sequence[Finding]) -> Iterator[Finding]:
        best = self._best()
        for replayed in (each for each in replays if each.is_sound):
            ranks = {n: best[each] for n, each in enumerate(replayed.processes) if each in best}
            if (finding := _finding_of(replayed, ranks)) and not _is_explained(finding, told):
                yield finding
                return

    def _best(self) -> dict[Process, list[Measured]]:
        """A mean of the host's times and a GPU's would be neither. Likewise with backward."""
        detail = max((each.detail for parts in self._ranks.values() for each in parts), default=0)
        ranks = {p: [e for e in parts if e.detail == detail] for p, parts in self._ranks.items()}
        return {process: parts for process, parts in ranks.items() if parts}


def _finding_of(replayed: Replayed, ranks: dict[int, list[Measured]]) -> Finding | None:
    if not all(each.can_blame for parts in ranks.values() for each in parts):
        return None
    heavy = heavy_layer(list(ranks.values()), bool(replayed.step_count))
    if not heavy:
        return None
    is_on_gpu, places = heavy.evidence.layer.is_on_gpu, [list(ranks)[n] for n in heavy.ranks]
    has_gpu = any(replayed.graph.ranks[place].device_seen_by for place in places)
    if has_gpu and not is_on_gpu:
        return None
    lost_ns = gain_of(replayed, heavy, {place: ranks[place] for place in places})
    if lost_ns < _LEAST_LOST_SHARE * replayed.total_ns:
        return None
    on_host = InFunction("compute", None, State.RUNNING, Stage.FORWARD)
    cause = OnDevice("compute", Stage.FORWARD) if is_on_gpu else on_host
    return replayed.finding("layer", places, cause, heavy.evidence, lost_ns, replayed.every_step)


def _is_explained(finding: Finding, told: Sequence[Finding]) -> bool:
    """Whether another finding gives a cause for much the same time."""
    return any(
        each.kind in _EXPLAINING_KINDS
        and isinstance(each.cause, InFunction)
        and each.cause.stage in (Stage.FORWARD, Stage.BACKWARD)
        and each.lost_ns > finding.lost_ns / 2
        for each in told
    )
