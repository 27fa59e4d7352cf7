"""Time that every rank loses alike, or that a lone process does."""

from __future__ import annotations

import numpy as np

from distprof.analysis.profile.classify import Stage
from distprof.analysis.speed import surplus
from distprof.analysis.speed.findings import CauseKind
from distprof.analysis.speed.replayed import Replayed
from distprof.analysis.speed.suspects.families import Family
from distprof.analysis.speed.suspects.suspect import Suspect
from distprof.model.arrays import Floats

# Of the steady time. These are worth telling of even if every step has them.
_OVERHEAD_SHARES: dict[CauseKind, float] = {
    "data": 0.15,
    "gc": 0.03,
    "checkpoint": 0.05,
    "logging": 0.1,
}
_LEAST_SPIKE_SHARE, _LEAST_SPIKE_NS, _FEWEST_STEPS_FOR_SPIKES = 0.1, 50e6, 4
# A loss under the first is never told, and one under the second only if it is a large share.
_LEAST_LOSS_NS, _TELLING_SHARE = (10e6, 250e6), 0.2
_STRAGGLER_FACTOR, _SHARE_OF_A_PASS = 1.5, 0.1


def stall_in(replayed: Replayed, family: Family) -> Suspect | None:
    """All that the quick ranks have of an overhead, or else what makes a few steps slow."""
    graph, entries = replayed.graph, family.entries
    own, share = graph.sums(entries), _OVERHEAD_SHARES.get(family.cause, np.inf)
    most_ns = np.inf
    means = np.nanmean(own, axis=1)[:, None]  # Since ranks may take turns.
    usual = surplus.quickest(means, family.teams)
    if (is_overhead := usual >= share * replayed.step_ns).any():
        # A rank that has far more than the others is a straggler besides.
        kept = np.where(means > _STRAGGLER_FACTOR * usual, usual / means.clip(1), 1)
        cells_ns = np.nan_to_num(own) * kept * is_overhead
    elif replayed.step_count >= _FEWEST_STEPS_FOR_SPIKES and family.cause != "recompile":
        cells_ns, share = _spikes(replayed, surplus.quickest(own, family.teams)), _LEAST_SPIKE_SHARE
        if not cells_ns.any() or _are_long_batches(replayed, family, cells_ns):
            return None
        every = np.arange(graph.shape[1])
        most_ns = replayed.lengthening_ns(every[cells_ns.any(axis=0)], every)
    else:
        return None
    least_ns = least_loss_ns(replayed, share)
    return Suspect(
        graph,
        entries,
        graph.spread(entries, cells_ns),
        least_ns,
        is_shared=True,
        most_gain_ns=most_ns,
    )


def least_loss_ns(replayed: Replayed, share: float) -> float:
    """From which a loss that all ranks have is told."""
    least_ns = float(np.clip(_TELLING_SHARE * replayed.total_ns, *_LEAST_LOSS_NS))
    return max(least_ns, share * replayed.total_ns)


def _spikes(replayed: Replayed, shared: Floats) -> Floats:
    """By cell: what takes longer than a usual step."""
    excess = shared - surplus.medians(shared)[:, None]
    usual_ns = replayed.step_ns - np.nanmean(excess)
    is_shared = replayed.graph.has_step.sum(axis=0) >= min(len(shared), 2)
    return np.where(is_shared & (excess >= max(_LEAST_SPIKE_NS, usual_ns)), excess, 0)


def _are_long_batches(replayed: Replayed, family: Family, spikes: Floats) -> bool:
    """Those lengthen both passes, and are work rather than a stall."""
    for stage in (Stage.FORWARD, Stage.BACKWARD):
        own = [entries for kind, entries in family.members.items() if kind.doing.stage == stage]
        if not (own and family.is_model):
            return False
        sums = replayed.graph.sums(np.concatenate(own))
        excess = sums - surplus.medians(sums)[:, None]
        if np.nansum(excess[spikes > 0]) < _SHARE_OF_A_PASS * spikes.sum():
            return False
    return True
