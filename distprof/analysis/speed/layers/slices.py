"""A part's calls of modules and its operators in one tree, and the call that each is charged to."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from distprof.analysis.speed.layers.nesting import nearest, parents_of, picked, slices_at
from distprof.model import autograd
from distprof.model.arrays import Integers, Mask
from distprof.model.events import Events
from distprof.model.launches import Moments, threads_of
from distprof.model.module_calls import ModuleCalls

_COMMUNICATES = re.compile(
    r"_?c10d\w*::|record_param_comms$|\w+::\w*(all_reduce|all_gather|reduce_scatter|all_to_all)"
)
_ACCUMULATES = autograd.NODE_PREFIX + "torch::autograd::AccumulateGrad"


class Slices:
    """Rows are by thread and then by start. A node is one function of autograd's backward."""

    def __init__(self, calls: ModuleCalls, operators: Events | None) -> None:
        self.operators = operators
        columns = [(calls.threads, calls.starts, calls.ends)]
        if operators:
            columns.append((threads_of(operators), operators.starts, operators.ends))
        threads, starts, ends = map(np.concatenate, zip(*columns, strict=True))
        order = np.lexsort([-ends, starts, threads])
        self.threads, self.starts, self.ends = threads[order], starts[order], ends[order]
        self.is_call: Mask = order < len(calls.starts)
        self.modules = picked(calls.modules, np.where(self.is_call, order, -1))
        self.places = np.where(self.is_call, -1, order - len(calls.starts))  # Among the operators.
        self.parents = parents_of(self.threads, self.starts, self.ends)
        self.labels = self._column(operators.label.astype(np.int64) if operators else ())
        self._names = [name for _, name in operators.labels] if operators else []

        self.is_node = self._named(re.compile(re.escape(autograd.NODE_PREFIX)))
        self.is_backward: Mask = nearest(self.parents, self.is_node) >= 0
        self.is_communication: Mask = nearest(self.parents, self._named(_COMMUNICATES)) >= 0
        # The call of a module that each lies in, unless a node is nearer.
        holders = picked(nearest(self.parents, self.is_node | self.is_call), self.parents)
        self._is_in_node: Mask = np.append(self.is_node, False)[holders]
        self.callers = np.where(self._is_in_node, -1, holders)
        self._numbers = self._counters = self._column(())
        if operators and self.is_node.any():
            self._numbers = self._column(operators.integers(autograd.SEQUENCE))
            self._counters = self._column(operators.integers(autograd.FORWARD_THREAD))
        # What each follows to its layer: a node's maker, and otherwise its parent.
        self._links = self.parents.copy()
        self._links[self.is_node] = self._makers()
        callers = self._callers_of_recomputation()
        is_forward = (self._numbers >= 0) & (self._counters <= 0) & ~self.is_node
        is_again = is_forward & (picked(callers, self.parents) >= 0)
        self._links[is_again] = callers[self.parents[is_again]]
        self.calls = nearest(self._links, self.is_call)  # A row, or -1 outside the model.
        is_outermost = ~self.is_call & np.append(self.is_call, False)[self._links] & ~self.is_node
        # The operator that the layer called, which answers for its backward too.
        outermost = nearest(self._links, is_outermost | self.is_call)
        self.causes = np.where(self.is_call[outermost], -1, outermost)
        self.calls[callers >= 0], self.causes[callers >= 0] = callers[callers >= 0], -1

    @property
    def is_untied(self) -> Mask:
        """The nodes whose makers are missing."""
        found: Mask = self.is_node & (self._numbers >= 0) & (self._links < 0)
        return found

    @property
    def is_innermost_node(self) -> Mask:
        """Reentrant checkpointing runs a whole backward inside one."""
        around = picked(nearest(self.parents, self.is_node), self.parents[self.is_node])
        found: Mask = self.is_node & ~np.isin(np.arange(len(self.parents)), around)
        return found

    def at(self, moments: Moments) -> Integers:
        return slices_at(self.threads, self.starts, self.ends, self.parents, moments)

    def _column(self, by_operator: Integers | Sequence[int]) -> Integers:
        values = np.asarray(by_operator, np.int64)
        return picked(values, self.places) if len(values) else np.full(len(self.places), -1)

    def _named(self, pattern: re.Pattern[str]) -> Mask:
        found: Mask = np.array([*(bool(pattern.match(n)) for n in self._names), False])[self.labels]
        return found

    def _makers(self) -> Integers:
        nodes = np.flatnonzero(self.is_node)
        makers = autograd.makers_of(nodes, self._numbers, self._counters, self.threads, self.starts)
        # A weight's gradient is stored as soon as it is made, by a node that has no number.
        follows = self._named(re.compile(_ACCUMULATES))[nodes]
        follows &= np.diff(self.threads[nodes], prepend=-1) == 0
        return np.where(follows, np.roll(nodes, 1), makers)

    def _callers_of_recomputation(self) -> Integers:
        """For each slice in which modules run again, a call of their caller in forward, or -1.

        A checkpointed function runs in whichever node first needs a value from it. Its modules are
        charged for themselves, and the rest of it is their caller's, not that node's layer's.
        """
        again = np.flatnonzero(self.is_call & self._is_in_node)
        first = np.flatnonzero(self.is_call & ~self.is_backward)
        by_module, found = np.full(self.modules.max() + 1, -1), np.full(len(self.parents), -1)
        by_module[self.modules[first]] = self.callers[first]
        found[self.parents[again]] = by_module[self.modules[again]]
        return found
