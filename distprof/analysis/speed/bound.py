"""What bounds a job, from how its steps divide and from what the replay would gain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from distprof.analysis.replay.division import Parts
from distprof.analysis.speed.findings import (
    Cause,
    Delay,
    Finding,
    HeavyStage,
    Imbalance,
    Recompiles,
)
from distprof.analysis.speed.idle_device import busiest_place
from distprof.analysis.speed.replayed import Replayed

BoundBy = Literal["compute", "host", "input", "communication", "waiting", "unknown"]
# What is known of GPUs: their kernels, only when they had work queued, or that there are none.
Devices = Literal["kernels", "queues", "none"]

_BOUNDING_SHARE = 0.2


@dataclass(frozen=True)
class Bound:
    by: BoundBy
    parts: Parts | None  # Seconds of a mean step, or of the steady time without steps.
    is_per_step: bool = False
    devices: Devices = "none"
    place: Cause | None = None  # Where, for the host.
    may_wait_in_graphs: bool = False  # Then `by` is unknown.


def bound_of(
    replayed: Replayed | None, findings: Sequence[Finding], hidden_share: float = 0
) -> Bound:
    """`hidden_share` is the cost of delays that hide each other."""
    if not replayed:
        return Bound("unknown", None)
    ranks = replayed.graph.ranks
    counts = [len(rank.steps) if replayed.step_count else 1 for rank in ranks]
    means = (replayed.parts_ns / np.array(counts)[:, None]).mean(axis=0)
    parts = Parts(*(means / 1e9).tolist())
    shares = Parts(*(means / max(means.sum() - parts.tracer * 1e9, 1)).tolist())

    # One late rank keeps only the others waiting, so the mean of the waits understates it.
    delays = (
        f for f in findings if isinstance(f.evidence, Delay | HeavyStage | Imbalance | Recompiles)
    )
    delay_share = max((f.lost_share for f in delays if len(ranks) > 1), default=0)
    delay_share = max(delay_share, hidden_share)
    # A host that leaves its GPU idle bounds nothing if another rank is slower still.
    host_share = shares.host
    if all(rank.has_kernels for rank in ranks):
        kinds = "host", "gc", "logging", "checkpoint", "stall", "setting", "growth"
        host_share = min(host_share, sum(f.lost_share for f in findings if f.kind in kinds))
    limits: dict[BoundBy, float] = {
        "input": shares.input,
        "host": host_share,
        "waiting": max(shares.waiting, delay_share * (shares.waiting > delay_share / 8)),
        "communication": shares.communication,
        "unknown": shares.unsplit,
    }
    by = max(limits, key=limits.__getitem__)
    if limits[by] < min(_BOUNDING_SHARE, shares.compute):
        by = "compute"
    devices: Devices = "queues" if any(rank.device_seen_by for rank in ranks) else "none"
    devices = "kernels" if all(rank.has_kernels for rank in ranks) else devices
    # A GPU that waits for a peer in a graph's collective has work queued, as one that computes has.
    is_hidden = replayed.job.has_graph_collectives and replayed.job.world_size > 1
    if by == "compute" and is_hidden and devices == "queues":
        return Bound("unknown", parts, bool(replayed.step_count), devices, may_wait_in_graphs=True)
    place = next((each.cause for each in findings if each.kind == by == "host"), None)
    if by == "host" and all(rank.device_seen_by == "stamps" for rank in ranks):
        place = busiest_place(replayed)
    return Bound(by, parts, bool(replayed.step_count), devices, place)
