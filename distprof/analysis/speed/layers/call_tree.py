"""Names each call of a module by the calls that led to it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from distprof.analysis.speed.layers.slices import Slices
from distprof.model.arrays import Integers
from distprof.model.module_calls import ModuleName

WRAPPERS = (
    *("DistributedDataParallel", "DataParallel", "DeepSpeedEngine"),
    *("FullyShardedDataParallel", "OptimizedModule", "CheckpointWrapper"),
)
_DEEPEST = 100  # Calls below that count as their ancestor's.


class Key(NamedTuple):
    """It is the same on every rank."""

    model: str  # Two models may have the same paths.
    path: str  # It is empty for the model itself.
    class_name: str


class CallTree:
    """A branch is a module with one chain of callers. A module that is shared has several."""

    def __init__(self, slices: Slices, names: list[ModuleName]) -> None:
        self._names = names
        self._modules: list[int] = []
        self.parents: list[int] = []  # By branch. A parent comes before its children.
        self._numbers: dict[tuple[int, int], int] = {}
        # By slice, for the calls. The last is for a row of -1.
        self.branches = np.full(len(slices.calls) + 1, -1)
        calls = np.flatnonzero(slices.is_call & ~slices.is_backward)
        callers = slices.callers
        self._descend(calls, callers, slices.modules, np.full(len(names), -1))

        # What backward runs again belongs where it first ran.
        usual = np.full(len(names), -1)
        counts = np.bincount(self.branches[calls], minlength=len(self.parents))
        for branch in np.argsort(counts, kind="stable").tolist():
            usual[self._modules[branch]] = self.parents[branch]
        again = np.flatnonzero(slices.is_call & slices.is_backward)
        self._descend(again, callers, slices.modules, usual)
        self.keys = self._keys()

    def chain(self, branch: int) -> list[Key]:
        """Its own layer, and those above it."""
        keys = []
        while branch >= 0:
            keys.append(self.keys[branch])
            branch = self.parents[branch]
        return keys

    def _descend(
        self, rows: Integers, callers: Integers, modules: Integers, tops: Integers
    ) -> None:
        """`tops` has, by module, the branch above a call that has no caller."""
        depth = 0
        while len(rows):
            above = self.branches[callers[rows]]
            is_ready = (callers[rows] < 0) | (above >= 0)
            ready, rows, above = rows[is_ready], rows[~is_ready], above[is_ready]
            if (depth := depth + 1) > _DEEPEST:
                self.branches[ready] = above
                continue
            above = np.where(callers[ready] < 0, tops[modules[ready]], above)
            pairs, places = np.unique((above + 1) << 32 | modules[ready], return_inverse=True)
            found = [self._branch((pair >> 32) - 1, pair % 2**32) for pair in pairs.tolist()]
            self.branches[ready] = np.array(found)[places]

    def _branch(self, parent: int, module: int) -> int:
        if (parent, module) not in self._numbers:
            self._numbers[parent, module] = len(self.parents)
            self.parents.append(parent)
            self._modules.append(module)
        return self._numbers[parent, module]

    def _keys(self) -> list[Key]:
        names = [self._names[module] for module in self._modules]
        keys: list[Key] = []
        first_keys: dict[ModuleName, Key] = {}
        for name, parent in zip(names, self.parents, strict=True):
            above = keys[parent] if parent >= 0 else None
            if name.is_path:
                keys.append(_key_of_path(name, above))
                continue
            # torch's names get their paths from their first callers.
            key = Key(name.name, "", name.class_name)
            if above and (above.path or above.class_name not in WRAPPERS):
                key = Key(above.model, f"{above.path}.{name.name}".lstrip("."), name.class_name)
            keys.append(first_keys.setdefault(name, key))
        return self._without_wrappers(keys)

    def _without_wrappers(self, keys: list[Key]) -> list[Key]:
        """FSDP and the like have the path of what they wrap, and become one layer with it."""
        for branch in reversed(range(len(keys))):
            parent = self.parents[branch]
            if parent >= 0 and keys[parent][:2] == keys[branch][:2]:
                keys[parent] = keys[branch]
        return keys


def _key_of_path(name: ModuleName, above: Key | None) -> Key:
    """The recorder names a model by its class, and so any module that is in none."""
    if name.name == name.class_name:
        return Key(name.name, "", name.class_name)
    return Key(above.model if above else "", name.name, name.class_name)
