"""A Python loop whose operators each take less time than it takes to call them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distprof.analysis.profile.classify import Stage, State, class_of, is_programs
from distprof.analysis.profile.intervals import common, covered_by, covered_ns, is_covered
from distprof.analysis.profile.job import Job
from distprof.analysis.profile.profiles import Profile
from distprof.analysis.speed import surplus
from distprof.analysis.speed.findings import TinyOperators
from distprof.analysis.speed.replayed import Replayed
from distprof.analysis.speed.suspects.stalls import least_loss_ns
from distprof.analysis.speed.suspects.suspect import Suspect
from distprof.model import Function
from distprof.model.arrays import Integers
from distprof.model.call_sums import TOTALS
from distprof.model.events import operators_in
from distprof.model.process import Process

_LEAST_SHARE = 0.15
_TINY_NS, _MOST_PYTHON_NS = 20_000, 20_000  # For each operator, and for the Python around it.
_FEWEST, _FEWEST_OF_ONE = 500, 200  # In a step, or in a forward pass.
_STAGES = Stage.OTHER, Stage.FORWARD
_OPERATOR = re.compile(
    r"torch\.(_C\.(Tensor|_Tensor|_nn\.|_linalg|_fft|_special|_Variable)"
    r"|_ops\.|_Variable|[a-z]\w*$)"
)


class _Tiny(NamedTuple):
    """In one function, in a step."""

    counts: Counter[str]
    share: float  # Of the function's time.


def tiny_loops(replayed: Replayed) -> Iterator[Suspect]:
    """Only what the quick ranks have too, since a loop on one rank makes it a straggler."""
    graph, numbers = replayed.graph, defaultdict[str, list[int]](list)
    for number, ((function, stage, state), is_on_device) in enumerate(graph.kinds):
        if function and state == State.RUNNING and stage in _STAGES and not is_on_device:
            numbers[function.label].append(number)
    totals = np.bincount(graph.work["kind"], graph.untraced.work_ns, len(graph.kinds))
    least_ns, looks = least_loss_ns(replayed, _LEAST_SHARE), dict[int, _Look]()
    for label, own in numbers.items():
        if totals[own].sum() < least_ns or not replayed.step_count:
            continue
        entries = np.flatnonzero(np.isin(graph.work["kind"], own))
        cells_ns = graph.sums(entries)
        means = np.nanmean(cells_ns, axis=1)[:, None]
        quick = surplus.quickest(means, replayed.teams)
        if quick.max() * graph.shape[1] < least_ns:
            continue
        place = int(np.abs(means - quick.max()).argmin())
        if place not in looks:
            looks[place] = _Look(replayed.job, replayed.processes[place], graph.ranks[place].steps)
        if tiny := looks[place].loop_in(label):
            count, shares = tiny.counts.total(), tiny.share * (quick / means.clip(1)).clip(max=1)
            each_ns = tiny.share * float(means[place, 0]) / count
            evidence = TinyOperators(round(count), each_ns, tiny.counts.most_common(1)[0][0])
            cut_ns = graph.spread(entries, cells_ns * shares)
            yield Suspect(graph, entries, cut_ns, least_ns, is_shared=True, evidence=evidence)


class _Look:
    """At one rank. Operators say more, since `a + b` is no call."""

    def __init__(self, job: Job, process: Process, steps: Integers) -> None:
        self._job, self._process, self._steps = job, process, steps
        self._thread = job.profile(process).main
        self._operators, self._names = _outermost_operators(process, job.profile(process))
        self._tree: Profile | None = None

    def loop_in(self, label: str) -> _Tiny | None:
        thread = self._thread
        own = thread.stretches_doing(
            lambda each: (
                each.stage in _STAGES
                and each.state == State.RUNNING
                and (each.function and each.function.label) == label
            )
        )
        has_operators = covered_by(self._operators, self._steps[:, 1:]) > 0
        steps = self._steps[has_operators, 1:] if has_operators.any() else self._steps[:, 1:]
        if not len(own := common(own, steps)):
            return None
        if has_operators.any():
            counts, tiny_ns, other_ns = self._by_operators(own)
            total_ns = covered_ns(own)
        else:
            counts, tiny_ns, other_ns = self._by_calls(label)
            total_ns = covered_ns(own) - int(thread.overhead(*own.T).sum())
        backward = thread.stretches(thread.stages == Stage.BACKWARD)
        passes = max(int(is_covered(backward[:, 0], steps).sum()), len(steps))
        if counts.total() < _FEWEST * passes or max(counts.values()) < _FEWEST_OF_ONE * passes:
            return None
        python_ns = np.clip(total_ns - tiny_ns - other_ns, 0, _MOST_PYTHON_NS * counts.total())
        per_step = Counter({name: round(count / len(steps)) for name, count in counts.items()})
        return _Tiny(per_step, min(float(tiny_ns + python_ns) / max(total_ns, 1), 1))

    def _by_operators(self, own: Integers) -> tuple[Counter[str], int, int]:
        """The tiny ones' counts and time, and the time of the rest."""
        is_own = is_covered(self._operators[:, 0], own)
        lengths = np.diff(self._operators[is_own])[:, 0]
        is_tiny = lengths <= _TINY_NS
        names, counts = np.unique(self._names[is_own][is_tiny], return_counts=True)
        counted = Counter(dict(zip(names.tolist(), counts.tolist(), strict=True)))
        return counted, int(lengths[is_tiny].sum()), int(lengths[~is_tiny].sum())

    def _by_calls(self, label: str) -> tuple[Counter[str], int, int]:
        """Likewise. A function counts as tiny if its mean call is."""
        profile, counts, tiny_ns, other_ns = self._job.profile(self._process), Counter[str](), 0, 0
        calls, totals = (profile.totals[:, TOTALS.index(f"steady_{k}")] for k in ("calls", "total"))
        means = {
            index: totals[index] / calls[index]
            for index in np.flatnonzero((calls > 0) & (totals <= _TINY_NS * calls)).tolist()
            if _is_operator(profile.functions[index]) and totals[index]
        }
        if max((calls[index] for index in means), default=0) < _FEWEST_OF_ONE * len(self._steps):
            return counts, 0, 0
        self._tree = self._tree or Profile(self._process, self._job.steady(self._process), True)
        for index, self_ns in _calls_into_c(self._tree, label):
            if index in means:
                counts[profile.functions[index].label] += round(self_ns / means[index])
            tiny_ns, other_ns = (
                tiny_ns + self_ns * (index in means),
                other_ns + self_ns * (index not in means),
            )
        return counts, tiny_ns, other_ns


def _is_operator(function: Function) -> bool:
    return function.category == "c" and bool(_OPERATOR.match(function.qualified_name))


def _calls_into_c(profile: Profile, label: str) -> Iterator[tuple[int, int]]:
    """Each one's function and self time, where the program's innermost function is that one."""
    tree = profile.tree
    self_ns = tree[:, 2].copy()
    np.subtract.at(self_ns, tree[1:, 0], tree[1:, 2])
    places: dict[int, tuple[Function | None, bool]] = {0: (None, True)}
    for row in (np.flatnonzero(tree[1:, 2] > 0) + 1).tolist():
        function = profile.functions[tree[row, 1]]
        owner, is_plain = places.get(tree[row, 0], (None, False))
        _, stage, state, _ = class_of(function)
        owner = function if is_programs(function, owner) else owner
        places[row] = owner, (is_plain := is_plain and stage in _STAGES and not state)
        if is_plain and function.category == "c" and owner and owner.label == label:
            yield int(tree[row, 1]), max(int(self_ns[row]), 0)


def _outermost_operators(process: Process, profile: Profile) -> tuple[Integers, np.ndarray]:
    """Those of the thread that has the most outside backward, with their names."""
    intervals, names = [np.zeros((0, 2), np.int64)], [np.zeros(0, object)]
    for events in process.torch_events():
        events = operators_in(events).labelled(lambda _, name: name.startswith("aten::"))
        events = events.only(np.isin(profile.main.stages_at(events.starts), _STAGES))
        if len(events):
            events = events.only(events.track == np.bincount(events.track).argmax())
            reach = np.maximum.accumulate(events.ends)
            events = events.only(events.starts >= np.append(0, reach[:-1]))
            intervals.append(events.intervals)
            names.append(np.array([name for _, name in events.labels], object)[events.label])
    return np.concatenate(intervals), np.concatenate(names)
