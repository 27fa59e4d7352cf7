"""Some work that might be cut short."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from distprof.analysis.replay.graph import OPEN_GATE_NS, Graph, Scenario
from distprof.analysis.speed.findings import Cause, Overhead
from distprof.model.arrays import Floats, Integers, Mask


class Trend(NamedTuple):
    """In columns of the graph."""

    first: int
    is_gradual: bool
    before: Integers
    after: Integers


@dataclass
class Suspect:
    graph: Graph
    entries: Integers  # Rows of the graph's work.
    cut_ns: Floats  # What each would lose.
    least_ns: float  # The gain from which it is worth telling.
    is_shared: bool = False  # Whether the quick ranks have it too.
    is_plain: bool = True  # Or it is mild, and may be noise.
    cause: Cause | None = None  # If its work does not tell.
    example: int | None = None  # The rank whose calls show it, if not the worst.
    also: Mask | None = None  # Ranks that would have it as soon as the others did not.
    trend: Trend | None = None  # If it is the work that has been added since the first steps.
    evidence: Overhead | None = None  # If more is known than its times.
    # What the steps lost by the clock. Work that takes the place of other work adds less to them.
    most_gain_ns: float = np.inf
    # Of the graph's collectives, those that would not take place.
    skipped: Integers = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def cells_ns(self) -> Floats:
        graph = self.graph
        cells_ns = graph.by_cell(self.entries, self.cut_ns)
        lengths = graph.rows["end"][self.skipped] - graph.rows["start"][self.skipped]
        np.add.at(cells_ns.ravel(), graph.row_cells[self.skipped], lengths)
        return cells_ns

    @property
    def most_ns(self) -> float:
        """No replay gains more."""
        return float(self.cells_ns.sum())

    @property
    def is_culprit(self) -> Mask:
        has_it: Mask = self.cells_ns.sum(axis=1) > 0
        return has_it if self.also is None else has_it | self.also

    def put_right(self) -> Scenario:
        graph = self.graph
        work_ns, is_open = graph.untraced.work_ns.copy(), np.zeros(len(graph.work), bool)
        work_ns[self.entries] -= self.cut_ns
        is_open[self.entries] = self.is_culprit[graph.places_of(self.entries)]
        transfers = graph.untraced.transfers.copy()
        transfers[self.skipped] = OPEN_GATE_NS
        scenario = graph.untraced.with_work(work_ns, is_open & graph.is_wait)
        return replace(scenario, transfers=transfers)

    def leave_out(self, fixed: Scenario) -> None:
        """What is gone there is another's to tell, unless the cells that it spares lose as much."""
        graph = self.graph
        gone = graph.by_cell(self.entries, (graph.untraced.work_ns - fixed.work_ns)[self.entries])
        if gone.any():
            own = graph.by_cell(self.entries, self.cut_ns)
            spared = gone[graph.has_step & (own == 0)]
            gone -= np.median(spared) if len(spared) else 0
            left = (1 - gone / own.clip(1)).clip(0, 1)
            self.cut_ns = self.cut_ns * left.ravel()[graph.work["cell"][self.entries]]


def is_in_turn(cells_ns: Floats) -> bool:
    """Whether several ranks have it, and mostly not at once."""
    is_hit = cells_ns[cells_ns.any(axis=1)] > cells_ns.max(axis=0) / 2
    return len(is_hit) > 1 and bool(is_hit.all(axis=0).sum() <= is_hit.any(axis=0).sum() / 2)
