"""What the steps would gain without a tail."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from distprof.analysis.replay.nodes import Kind, steps_at
from distprof.analysis.speed.latencies.tails import OwnTail
from distprof.analysis.speed.replayed import Replayed
from distprof.analysis.speed.suspects.suspect import Suspect
from distprof.model.arrays import Mask
from distprof.model.process import Process


def gain_without(
    replayed: Replayed, tails: Sequence[tuple[Process, OwnTail]]
) -> tuple[float, Mask]:
    """With the steps that have it."""
    graph, places = replayed.graph, {process: n for n, process in enumerate(replayed.processes)}
    cells_ns, keys = np.zeros(graph.shape), set()
    for process, tail in (each for each in tails if each[0] in places):
        steps = graph.ranks[places[process]].steps
        own = steps_at(steps, tail.found.spans.sum(axis=1) // 2)
        columns = np.searchsorted(graph.numbers, steps[own[own >= 0], 0])
        np.add.at(cells_ns[places[process]], columns, tail.found.added_ns[own >= 0])
        keys |= {Kind(doing).key for doing in tail.doings}
        if tail.found.difference == "only":  # Then so is what it launched on a GPU.
            launchers = (doing for doing in tail.doings if doing.function == tail.found.function)
            keys |= {Kind(doing, True).key for doing in launchers}
    is_cut = (
        graph.of_kinds(lambda kind: kind.key in keys) & (cells_ns.ravel() > 0)[graph.work["cell"]]
    )
    entries = np.flatnonzero(is_cut)
    suspect = Suspect(graph, entries, graph.spread(entries, cells_ns), 0)
    is_hit: Mask = np.asarray(cells_ns.any(axis=0))
    return graph.gain(suspect.put_right()), is_hit
