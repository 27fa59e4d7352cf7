"""What is large and no finding, and what the input leaves open."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from distprof.analysis.replay.division import Parts
from distprof.analysis.speed.findings import Finding
from distprof.analysis.speed.replayed import Replayed
from distprof.model.across_ranks.collectives import END_SOURCES

_NOTABLE_UNSPLIT_SHARE = 0.02
_STUCK_STEPS, _STUCK_NS = 3, 2e9


@dataclass(frozen=True)
class CoreWait:
    share: float


@dataclass(frozen=True)
class HiddenDelays:
    delays: tuple[Finding, ...]
    after_ns: float  # With the findings put right too.
    is_per_step: bool
    share: float  # What they cost together.


@dataclass(frozen=True)
class MissingRanks:
    present: int
    world_size: int


@dataclass(frozen=True)
class UnmatchedCollectives:
    share: float


@dataclass(frozen=True)
class UnseenWaits:
    ranks: tuple[int, ...]


@dataclass(frozen=True)
class EndsWaiting:
    length_ns: int


@dataclass(frozen=True)
class SkewedClocks:
    pass


@dataclass(frozen=True)
class UnsoundReplay:
    error: float


Note = (
    CoreWait
    | HiddenDelays
    | MissingRanks
    | UnmatchedCollectives
    | UnseenWaits
    | EndsWaiting
    | SkewedClocks
    | UnsoundReplay
)


def notes_on(replayed: Replayed) -> Iterator[Note]:
    job, graph = replayed.job, replayed.graph
    unfinished = job.table.rows[job.table.rows["end_source"] == END_SOURCES["unfinished"]]
    longest_ns = int((unfinished["end"] - unfinished["start"]).max(initial=0))
    if longest_ns > max(_STUCK_STEPS * replayed.step_ns * bool(replayed.step_count), _STUCK_NS):
        yield EndsWaiting(longest_ns)
    if not replayed.is_sound:
        yield UnsoundReplay(graph.replayed_ns / max(graph.measured_ns, 1) - 1)
    present = len({each.role.rank for each in replayed.processes})
    parts = Parts(*replayed.parts_ns.sum(axis=0))
    if job.has_ranks and present < job.world_size:
        yield MissingRanks(present, job.world_size)
    elif parts.unsplit >= _NOTABLE_UNSPLIT_SHARE * max(sum(parts), 1):
        yield UnmatchedCollectives(parts.unsplit / sum(parts))
    if replayed.unseen_waiters:
        yield UnseenWaits(tuple(each.role.rank for each in replayed.unseen_waiters))
    if job.skews:
        yield SkewedClocks()
    if job.lacks_cores:
        yield CoreWait(job.mean_core_wait_share)
