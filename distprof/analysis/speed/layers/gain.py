"""What the replay gains if a heavy layer takes no longer than the next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from distprof.analysis.profile.classify import Stage, State
from distprof.analysis.speed.layers.heavy import Heavy
from distprof.analysis.speed.layers.rank_layers import Measured
from distprof.analysis.speed.replayed import Replayed
from distprof.model.arrays import Floats, Integers


def gain_of(replayed: Replayed, heavy: Heavy, ranks: Mapping[int, Sequence[Measured]]) -> float:
    """`ranks` are by their place in the graph."""
    graph, evidence = replayed.graph, heavy.evidence
    work_ns, surplus = graph.untraced.work_ns.copy(), 1 - evidence.next_seconds / evidence.seconds
    is_work = ~graph.is_wait & graph.of_kinds(
        lambda kind: (
            kind.is_on_device == evidence.layer.is_on_gpu
            and kind.doing.state in (State.RUNNING, State.WAKING, State.WAITING)
        )
    )
    for row, stage in enumerate((Stage.FORWARD, Stage.BACKWARD)):
        entries = np.flatnonzero(is_work & (graph.stages == stage))
        whole_ns, cells_ns = np.nan_to_num(graph.sums(entries)), np.zeros(graph.shape)
        for place, parts in ranks.items():
            own_ns = np.concatenate([part.own_ns(heavy.keys)[row] for part in parts])
            numbers = np.concatenate([part.numbers for part in parts])
            cells_ns[place] = _by_column(replayed, numbers, own_ns, whole_ns[place])
        work_ns[entries] -= graph.spread(entries, cells_ns * surplus)
    return graph.gain(graph.untraced.with_work(work_ns))


def _by_column(replayed: Replayed, numbers: Integers, own_ns: Floats, whole_ns: Floats) -> Floats:
    """Where it was not measured, it has the share of the pass that it has elsewhere."""
    if not replayed.step_count:
        return whole_ns * float(own_ns.sum() / max(whole_ns.sum(), 1))
    _, columns, places = np.intersect1d(replayed.graph.numbers, numbers, return_indices=True)
    found = whole_ns * float(own_ns[places].sum() / max(whole_ns[columns].sum(), 1))
    found[columns] = own_ns[places]
    return found
