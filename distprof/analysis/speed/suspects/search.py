"""Every suspect of a job, with no time told of twice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from distprof.analysis.profile.classify import State
from distprof.analysis.speed.findings import GilContention
from distprof.analysis.speed.replayed import Replayed
from distprof.analysis.speed.suspects.delays import delays_in
from distprof.analysis.speed.suspects.families import Family, is_large
from distprof.analysis.speed.suspects.growth import growth_in
from distprof.analysis.speed.suspects.slow_ranks import slow_ranks
from distprof.analysis.speed.suspects.stalls import stall_in
from distprof.analysis.speed.suspects.suspect import Suspect
from distprof.model.arrays import Mask

_SATURATED_SHARE, _COINCIDING_SHARE = 0.75, 0.8


def suspects_of(replayed: Replayed, families: Sequence[Family]) -> Iterator[Suspect]:
    has_rival = np.zeros(replayed.graph.shape[0], bool)
    for suspect in slow_ranks(replayed):
        has_rival |= suspect.is_culprit & isinstance(suspect.cause, GilContention)
        yield suspect
    by_function: dict[object, list[Suspect]] = defaultdict(list)
    for number, family in enumerate(families):
        if is_large(replayed, family.entries):
            doing = family.example.doing
            is_python = doing.state == State.RUNNING and not family.example.is_on_device
            is_of_one = not family.is_model and family.cause not in ("data", "gc", "recompile")
            found = _of_family(replayed, family, has_rival & is_python)
            by_function[doing.function if is_of_one else number] += found
            by_function["growth", doing.function if is_of_one else number] += filter(
                None, [growth_in(replayed, family)]
            )
    for suspects in by_function.values():
        yield from _joined(suspects)


def _joined(suspects: list[Suspect]) -> list[Suspect]:
    """A function that saves a checkpoint and then syncs it to the disk is one cause."""
    joined: list[Suspect] = []
    for suspect in suspects:
        if alike := next((each for each in joined if _coincide(each, suspect)), None):
            alike.entries = np.concatenate([alike.entries, suspect.entries])
            alike.cut_ns = np.concatenate([alike.cut_ns, suspect.cut_ns])
            alike.least_ns = min(alike.least_ns, suspect.least_ns)
            alike.most_gain_ns = max(alike.most_gain_ns, suspect.most_gain_ns)
            alike.is_plain |= suspect.is_plain
        else:
            joined.append(suspect)
    return joined


def _coincide(one: Suspect, other: Suspect) -> bool:
    """Whether they are other work in the same steps of the same ranks, and each large enough."""
    if one.is_shared != other.is_shared or np.isin(other.entries, one.entries).any():
        return False
    pairs = (one, other), (other, one)
    return all(
        own.most_ns >= own.least_ns
        and own.cells_ns[theirs.cells_ns > 0].sum() >= _COINCIDING_SHARE * own.most_ns
        for own, theirs in pairs
    )


def _of_family(replayed: Replayed, family: Family, is_spared: Mask) -> Iterator[Suspect]:
    graph, entries = replayed.graph, family.entries
    is_saturated = np.array([rank.helpers_busy_share >= _SATURATED_SHARE for rank in graph.ranks])
    is_saturated &= graph.is_wait[entries].any()
    stall, found = stall_in(replayed, family), []
    for delay in delays_in(replayed, family, is_spared):
        # Ranks that stall alike are seldom in phase, so they also wait for each other.
        is_apart = delay.is_culprit.sum() == 1 and is_saturated.sum() < 2
        if stall and not (is_apart and delay.most_ns >= stall.cells_ns.max(axis=0).sum() / 2):
            stall.cut_ns = np.minimum(stall.cut_ns + delay.cut_ns, graph.untraced.work_ns[entries])
            stall.most_gain_ns += delay.most_ns
            continue
        found.append(delay)
        if stall and (others := stall.is_culprit & ~delay.is_culprit).any():
            stall.example = int(others.argmax())
    for suspect in filter(None, (*found, stall)):
        suspect.also = is_saturated
        yield suspect
