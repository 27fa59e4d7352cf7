"""Ties each node of backward to the operator that made it, by autograd's sequence numbers."""

from __future__ import annotations

import numpy as np

from distprof.model.arrays import Integers, Mask

NODE_PREFIX = "autograd::engine::evaluate_function: "
SEQUENCE, FORWARD_THREAD = "Sequence number", "Fwd thread id"


def makers_of(
    nodes: Integers, numbers: Integers, counters: Integers, threads: Integers, starts: Integers
) -> Integers:
    """For those rows of operators, the row of each one's maker, or -1.

    Each thread has a counter of its own. A node has the id of its maker's counter, but a forward
    operator has 0 there. Of those with one number, the last to begin made the node.
    """
    forward = np.flatnonzero((numbers >= 0) & (counters <= 0))
    makers = np.full(len(nodes), -1)
    if not (len(forward) and len(nodes)):
        return makers
    _, lanes = np.unique(threads[forward], return_inverse=True)
    lane_count = int(lanes.max()) + 1
    nearest = _latest(numbers[forward], starts[forward], numbers[nodes], starts[nodes])
    is_found: Mask = (nearest >= 0) & (numbers[nodes] >= 0)
    # A counter is of the thread that most often had its numbers last.
    ids, places = np.unique(counters[nodes], return_inverse=True)
    pairs, votes = np.unique(
        places[is_found] * lane_count + lanes[nearest[is_found]], return_counts=True
    )
    order, lane_of = np.argsort(votes, kind="stable"), np.zeros(len(ids), np.int64)
    lane_of[pairs[order] // lane_count] = pairs[order] % lane_count
    if lane_count > 1:
        known = numbers[forward] * lane_count + lanes
        wanted = numbers[nodes] * lane_count + lane_of[places]
        nearest = _latest(known, starts[forward], wanted, starts[nodes])
    return np.where(is_found & (nearest >= 0), forward[nearest], makers)


def _latest(keys: Integers, times: Integers, wanted: Integers, limits: Integers) -> Integers:
    """For each that is wanted, the last row with that key to have begun by its limit, or -1."""
    order = np.lexsort([np.append(times, limits), np.append(keys, wanted)])
    is_known = order < len(keys)
    before = np.maximum.accumulate(np.where(is_known, np.arange(len(order)), -1))[~is_known]
    found = np.full(len(wanted), -1)
    found[order[~is_known] - len(keys)] = np.where(before >= 0, order[before], -1)
    return np.where(keys[found] == wanted, found, -1)
