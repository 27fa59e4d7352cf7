"""Sums the costs of slices by layer, by operator and by step."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from distprof.analysis.replay.nodes import steps_at
from distprof.analysis.speed.layers.call_tree import CallTree, Key
from distprof.analysis.speed.layers.costs import Costs
from distprof.analysis.speed.layers.nesting import picked
from distprof.analysis.speed.layers.shapes import shapes_of
from distprof.analysis.speed.layers.slices import Slices
from distprof.model.arrays import Floats, Integers

_LEAST_HEAVY_SHARE = 0.05  # Of the model's time. A lighter layer keeps no times by step.
_OPERATORS_KEPT = 8


@dataclass
class Sums:
    """Of one layer, in nanoseconds."""

    forward: float = 0
    backward: float = 0
    own: float = 0
    calls: int = 0
    last_call: int = 0  # When its last call in forward began.
    callers: Counter[Key] = field(default_factory=Counter)
    operators: dict[str, float] = field(default_factory=dict)
    shapes: dict[str, float] = field(default_factory=dict)


class Charges:
    """Each cost in those steps, with the branch of the tree that it goes to."""

    def __init__(
        self, slices: Slices, tree: CallTree, costs: Costs, steps: Integers, has_backward: bool
    ) -> None:
        self._slices, self._tree, self._steps = slices, tree, steps
        branches, columns = (
            tree.branches[picked(slices.calls, costs.rows)],
            steps_at(steps, costs.times),
        )
        is_backward = np.append(slices.is_backward, False)[costs.rows]
        is_kept = (branches >= 0) & (columns >= 0) & (has_backward | ~is_backward)
        self._branches, self._times = branches[is_kept], costs.times[is_kept]
        self._passes, self._ns = is_backward[is_kept].astype(np.int64), costs.ns[is_kept]
        self._causes = slices.causes[costs.rows[is_kept]]
        self._keys = list(dict.fromkeys(tree.keys))
        numbers = {key: number for number, key in enumerate(self._keys)}
        self._layer_of = np.array([numbers[key] for key in tree.keys], np.int64)

    def by_layer(self) -> dict[Key, Sums]:
        tree, slices, count = self._tree, self._slices, len(self._tree.keys)
        # The tracer's cost is a mean, so it is the sums that are kept from going below 0.
        own = np.bincount(self._branches * 2 + self._passes, self._ns, 2 * count).clip(0)
        rows = np.flatnonzero(slices.is_call & ~slices.is_backward)
        rows = rows[steps_at(self._steps, slices.starts[rows]) >= 0]
        calls, lasts = np.bincount(tree.branches[rows], minlength=count), np.zeros(count, np.int64)
        np.maximum.at(lasts, tree.branches[rows], slices.starts[rows])
        layers: dict[Key, Sums] = defaultdict(Sums)
        for branch, (forward, backward) in enumerate(own.reshape(-1, 2).tolist()):
            if not (calls[branch] or forward or backward):
                continue
            key, *above = tree.chain(branch)
            layers[key].own += forward + backward
            layers[key].last_call = max(layers[key].last_call, int(lasts[branch]))
            if key not in above:
                layers[key].calls += int(calls[branch])
                layers[key].callers.update(dict.fromkeys(above[:1], int(calls[branch])))
            for each in {key, *above}:
                layers[each].forward += forward
                layers[each].backward += backward
        self._add_operators(layers)
        return dict(layers)

    def _add_operators(self, layers: dict[Key, Sums]) -> None:
        operators, has_cause = self._slices.operators, self._causes >= 0
        if not operators or not has_cause.any():
            return
        rows, firsts, places = np.unique(
            self._causes[has_cause], return_index=True, return_inverse=True
        )
        times = np.bincount(places, self._ns[has_cause]).clip(0)
        owners = self._layer_of[self._branches[has_cause][firsts]]
        pairs, groups = np.unique(owners << 32 | self._slices.labels[rows], return_inverse=True)
        named = [(self._keys[p >> 32], operators.labels[p % 2**32][1]) for p in pairs.tolist()]
        for (key, name), time_ns in zip(named, np.bincount(groups, times).tolist(), strict=True):
            if key in layers:
                layers[key].operators[name] = time_ns
        is_timed = times > 0
        for group, shapes, time_ns in shapes_of(
            operators, self._slices.places[rows[is_timed]], groups[is_timed], times[is_timed]
        ):
            key, name = named[group]
            if key in layers:
                text = f"{name} {shapes}"
                layers[key].shapes[text] = layers[key].shapes.get(text, 0) + time_ns
        for sums in layers.values():
            sums.operators = dict(costliest(sums.operators, _OPERATORS_KEPT))
            sums.shapes = dict(costliest(sums.shapes, _OPERATORS_KEPT))

    def by_round(self, starts: Integers) -> tuple[Floats, dict[Key, Floats]]:
        """The time of all layers, and that of the heavy ones, from each of those to the next."""
        count, owners = len(starts), self._layer_of[self._branches]
        columns = (np.searchsorted(starts, self._times, "right") - 1).clip(0)
        totals, cells = np.bincount(owners, self._ns), self._passes * count + columns
        heavy = {
            self._keys[layer]: np.bincount(cells, self._ns * (owners == layer), 2 * count)
            .clip(0)
            .reshape(2, count)
            for layer in np.flatnonzero(totals > _LEAST_HEAVY_SHARE * totals.clip(0).sum()).tolist()
        }
        return np.bincount(columns, self._ns, count).clip(0).astype(float), heavy


def costliest(times: dict[str, float], count: int) -> list[tuple[str, float]]:
    ordered = sorted(times.items(), key=lambda item: (-item[1], item[0]))
    return [item for item in ordered[:count] if item[1] > 0]
