"""What a thread did in each step."""

from __future__ import annotations

import numpy as np

from distprof.analysis.profile.intervals import edges_of, is_covered
from distprof.analysis.profile.threads import Doing, ThreadProfile
from distprof.analysis.replay.nodes import steps_at
from distprof.model.arrays import Floats, Integers


def doings_by_step(thread: ThreadProfile, steps: Integers, within: Integers) -> dict[Doing, Floats]:
    """Within those stretches, and without the tracer's time. A step is a number, start and end."""
    if len(thread.edges) < 2 or not len(within) or not len(steps):
        return {}
    edges = edges_of(thread.edges, steps[:, 1:], within)
    places = steps_at(steps, edges[:-1])
    is_kept = (places >= 0) & is_covered(edges[:-1], within)
    starts, ends = edges[:-1][is_kept], edges[1:][is_kept]
    doings, numbers = thread.doings_at(starts)
    lengths = ends - starts - thread.overhead(starts, ends)
    sums = np.bincount(numbers * len(steps) + places[is_kept], lengths, len(doings) * len(steps))
    found: dict[Doing, Floats] = {}
    for doing, own in zip(doings, sums.reshape(-1, len(steps)).astype(float), strict=True):
        found[doing] = found.get(doing, 0) + own
    return found
