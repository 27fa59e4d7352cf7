"""The whole job's graph, and how long its steps take when work is given other lengths."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from distprof.analysis.replay.meetings import meet
from distprof.analysis.replay.nodes import Kind
from distprof.analysis.replay.rank_graph import RankGraph
from distprof.model import native
from distprof.model.across_ranks.collectives import CollectiveTable
from distprof.model.arrays import Floats, Integers, Mask, Rows

OPEN_GATE_NS = -1e18


@dataclass(frozen=True)
class Scenario:
    """The job as it might have been."""

    work_ns: Floats  # For each row of Graph.work.
    # Waits that take just that long, whatever their helpers do.
    is_open: Mask
    transfers: Floats  # For each row of Graph.rows.
    has_syncs: bool = True  # Or the host never waits for its GPU.

    def with_work(self, work_ns: Floats, is_open: Mask | None = None) -> Scenario:
        is_open = self.is_open if is_open is None else self.is_open | is_open
        return replace(self, work_ns=work_ns, is_open=is_open)

    def and_also(self, other: Scenario) -> Scenario:
        """Of two that only cut work short."""
        return self.with_work(np.minimum(self.work_ns, other.work_ns), other.is_open)


class Graph:
    """Arrays by cell have a row for each rank, in the order given, and a column for each step."""

    def __init__(
        self, ranks: Sequence[RankGraph], table: CollectiveTable, skews: Sequence[int]
    ) -> None:
        """`skews` are what to add to each rank's times."""
        self.ranks, self.table = ranks, table
        self.numbers: Integers = np.unique(np.concatenate([each.steps[:, 0] for each in ranks]))
        self.shape = len(ranks), len(self.numbers)
        bases = np.cumsum([0, *(len(each.fragment.times) for each in ranks)])

        def joined(pick: Callable[[RankGraph], Rows]) -> Rows:
            return np.concatenate(
                [pick(each) + base for each, base in zip(ranks, bases[:-1].tolist(), strict=True)]
            )

        cells = [
            place * self.shape[1] + np.searchsorted(self.numbers, each.steps[:, 0])
            for place, each in enumerate(ranks)
        ]
        self._cells, self._step_nodes = np.concatenate(cells), joined(lambda r: r.step_nodes)
        self.has_step = ~np.isnan(self._of_steps(np.zeros(len(self._cells))))
        self.core_waits = self._of_steps(np.concatenate([each.core_waits for each in ranks]))
        unknown = np.concatenate([each.unknown_on_device for each in ranks])
        self.unknown_on_device = self._of_steps(unknown)
        self._join_work(bases, cells)

        self.rows = table.rows[np.concatenate([each.rows for each in ranks])]
        self.row_cells = np.concatenate([c[r.row_steps] for c, r in zip(cells, ranks, strict=True)])
        owners = self.row_cells // self.shape[1]
        offsets = np.array(skews, np.int64)
        offsets -= min(r.fragment.times.min() + o for r, o in zip(ranks, offsets, strict=True))
        times = np.concatenate(
            [r.fragment.times + o for r, o in zip(ranks, offsets, strict=True)], dtype=float
        )
        self._ends = joined(lambda each: each.ends)
        since = np.concatenate([each.awaited_from for each in ranks]) + offsets[owners]
        met = meet(table, self.rows, (joined(lambda r: r.arrivals), self._ends), times, since * 1.0)
        self.is_met, self.series = met.is_met, met.series

        edges = np.concatenate([joined(lambda r: r.fragment.edges), met.edges], dtype=np.int32)
        zeros = np.zeros(len(met.times))
        times = np.concatenate([times, met.times])
        lengths = np.concatenate([*(each.fragment.lengths for each in ranks), zeros])
        latest = np.zeros(len(times))
        np.maximum.at(latest, edges[:, 1], times[edges[:, 0]])
        lengths = np.where(np.isnan(lengths), (times - latest).clip(0), lengths)
        lengths[self._ends] = met.transfers
        self._paths = native.LongestPaths(len(times), edges.tobytes())

        self._measured = times[self._step_nodes]
        self.measured_steps = self._of_steps(np.diff(self._measured)[:, 0])
        self._sync_gates = joined(lambda each: each.sync_gates)
        self._first_nodes = joined(lambda each: each.first_nodes)
        self._firsts = np.flatnonzero(np.concatenate([each.is_restart for each in ranks]))
        self.measured_ns = self._total(times)
        self.replayed_ns = self._total(self._times(lengths))
        lengths -= np.concatenate([*(each.fragment.overhead for each in ranks), zeros])
        self.is_wait = self.work["gate"] >= 0
        self.untraced = Scenario(
            self.work["ns"].astype(float), np.zeros(len(self.work), bool), met.transfers
        )
        self._fixed = lengths - self._by_node(self.untraced, len(lengths))
        self.untraced_ns = self.run(self.untraced)

    def run(self, scenario: Scenario) -> float:
        """The length of all the steps, each as the mean of the ranks'."""
        lengths = (self._fixed + self._by_node(scenario, len(self._fixed))).clip(0)
        lengths[self._ends] = scenario.transfers
        lengths[self.work["gate"][scenario.is_open & self.is_wait]] = OPEN_GATE_NS
        if not scenario.has_syncs:
            lengths[self._sync_gates] = OPEN_GATE_NS
        times = self._times(lengths)
        if (head_starts := self._head_starts(times)).any():
            lengths[self._first_nodes] -= head_starts[:, None]
            times = self._times(lengths)
        return self._total(times)

    def take_as_measured(self, scenario: Scenario) -> None:
        self.untraced, self.untraced_ns = scenario, self.run(scenario)

    def gain(self, scenario: Scenario) -> float:
        return float(np.clip(self.untraced_ns - self.run(scenario), 0, self.untraced_ns))

    def of_kinds(self, test: Callable[[Kind], bool]) -> Mask:
        found: Mask = np.array([test(kind) for kind in self.kinds], bool)[self.work["kind"]]
        return found

    @property
    def stages(self) -> Integers:
        """Of each row of work."""
        return np.array([kind.doing.stage for kind in self.kinds], np.int64).take(self.work["kind"])

    def sums(self, picked: Mask | Integers, work_ns: Floats | None = None) -> Floats:
        """By cell, and NaN where a rank lacks the step."""
        values = (self.untraced.work_ns if work_ns is None else work_ns)[picked]
        return np.where(self.has_step, self.by_cell(picked, values), np.nan)

    def by_cell(self, picked: Mask | Integers, values: Floats) -> Floats:
        """Sums a value for each of those rows of work."""
        sums = np.bincount(self.work["cell"][picked], values, self.has_step.size)
        return sums.reshape(self.shape).astype(float)

    def places_of(self, picked: Mask | Integers | slice = slice(None)) -> Integers:
        """The rank of each of those rows of work."""
        places: Integers = self.work["cell"][picked].astype(np.int64) // self.shape[1]
        return places

    def spread(self, entries: Integers, cells_ns: Floats) -> Floats:
        """Takes each cell's time from those rows of its work.

        It comes first from the slots that are longer than in the cells which lose nothing, since
        where work lies among the collectives decides who waits for it.
        """
        cuts, work_ns = np.nan_to_num(cells_ns).ravel(), self.untraced.work_ns[entries]
        if not cuts.any():
            return np.zeros(len(entries))
        cells, slots = self.work["cell"][entries], self.work["slot"][entries].clip(0)
        is_usual = (cuts == 0) & self.has_step.ravel()
        usual = np.bincount(slots, work_ns * is_usual[cells]) / max(is_usual.sum(), 1)
        _, pieces = np.unique(cells.astype(np.int64) << 32 | slots, return_inverse=True)
        lengths = np.bincount(pieces, work_ns)[pieces].clip(1)
        surplus = work_ns * (1 - usual[slots] / lengths).clip(0)
        found = np.zeros(len(entries))
        for source in (surplus, work_ns - surplus):
            sums = np.bincount(cells, source, len(cuts))
            found += source * (cuts / sums.clip(1)).clip(0, 1)[cells]
            cuts = cuts - sums
        return found

    def _head_starts(self, times: Floats) -> Floats:
        """A rank that now ends its last step less late would begin its first less late too."""

        def beyond_least(values: Floats) -> Floats:
            cells = self._of_steps(values)
            found: Floats = (cells - np.nanmin(cells, axis=0)).ravel()[self._cells]
            return found

        lasts = np.append(self._firsts[1:], len(self._cells)) - 1
        gains = beyond_least(self._measured[:, 1] - times[self._step_nodes[:, 1]])
        lateness = beyond_least(self._measured[:, 0])
        head_starts: Floats = np.minimum(gains[lasts], lateness[self._firsts])
        return head_starts

    def _join_work(self, bases: Integers, cells: list[Integers]) -> None:
        numbers: dict[Hashable, int] = {}
        self.kinds: list[Kind] = []
        parts = []
        for rank, base, own_cells in zip(self.ranks, bases[:-1], cells, strict=True):
            work = rank.fragment.work.copy()
            for kind in rank.fragment.kinds:
                if numbers.setdefault(kind.key, len(numbers)) == len(self.kinds):
                    self.kinds.append(kind)
            kinds = [numbers[kind.key] for kind in rank.fragment.kinds]
            work["kind"], work["cell"] = np.array(kinds)[work["kind"]], own_cells[work["cell"]]
            work["node"] += base
            work["gate"][work["gate"] >= 0] += base
            parts.append(work)
        self.work = np.concatenate(parts)

    def _by_node(self, scenario: Scenario, count: int) -> Floats:
        counted = np.where(self.is_wait & ~scenario.is_open, 0, scenario.work_ns)
        return np.bincount(self.work["node"], counted, count).astype(float)

    def _of_steps(self, values: Floats) -> Floats:
        """From one for each step of each rank, by cell."""
        found = np.full(self.shape[0] * self.shape[1], np.nan)
        found[self._cells] = values
        return found.reshape(self.shape)

    def _times(self, lengths: Floats) -> Floats:
        times = np.empty(len(lengths))
        self._paths.run(lengths.data, times.data)
        return times

    def _total(self, times: Floats) -> float:
        lengths = self._of_steps(np.diff(times[self._step_nodes])[:, 0])
        return float(np.nanmean(lengths, axis=0).sum())
