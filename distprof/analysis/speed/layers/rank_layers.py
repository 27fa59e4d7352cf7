"""One rank's time by layer. It holds nothing of the input."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from distprof.analysis.profile.classify import Stage
from distprof.analysis.profile.intervals import NO_INTERVALS, is_covered, merged
from distprof.analysis.profile.job import Job
from distprof.analysis.replay.nodes import steps_at
from distprof.analysis.speed.layers.call_tree import CallTree, Key
from distprof.analysis.speed.layers.charges import Charges, Sums
from distprof.analysis.speed.layers.costs import gpu_costs, host_costs, lost_launches
from distprof.analysis.speed.layers.nesting import picked
from distprof.analysis.speed.layers.slices import Slices
from distprof.model.arrays import Floats, Integers, Mask
from distprof.model.events import Events, kernels_and_copies_in, operators_in
from distprof.model.module_calls import ModuleCalls, module_calls
from distprof.model.parts import Losses, Part
from distprof.model.process import Process

_MOST_UNTIED_SHARE = 0.1


@dataclass(frozen=True)
class Measured:
    """The steps of one part of a rank that have all it takes."""

    layers: dict[Key, Sums]
    numbers: Integers  # Without steps, each call of a model stands for one.
    model_ns: Floats  # By step.
    heavy_ns: dict[Key, Floats]  # Self time: a row for forward and for backward, by step.
    has_backward: bool
    is_on_gpu: bool
    # Not if a GPU did the work and only the host's time is known, nor if calls were left out,
    # since their callers then have their time.
    can_blame: bool

    @property
    def detail(self) -> tuple[bool, bool]:
        return self.is_on_gpu, self.has_backward

    def own_ns(self, keys: Iterable[Key]) -> Floats:
        """The sum of those of `heavy_ns`."""
        times = (self.heavy_ns[key] for key in keys if key in self.heavy_ns)
        return sum(times, np.zeros((2, len(self.numbers))))


def measure(job: Job, process: Process) -> Iterator[Measured]:
    main, threads = job.profile(process).main, job.profile(process).threads.values()
    forwards = merged(NO_INTERVALS, *(t.stretches(t.stages == Stage.FORWARD) for t in threads))
    steps = job.steady_steps(process) if job.step_ns else np.array([[0, *job.steady(process)]])
    for part in process.parts if len(steps) else ():
        if calls := module_calls(part, forwards):
            # Transforms of the input are often modules too.
            is_loading = is_covered(calls.starts, main.stretches(main.stages == Stage.DATA))
            if not is_loading.all():
                yield from _of_part(job, process, part, calls.only(~is_loading), steps)


def _of_part(
    job: Job, process: Process, part: Part, calls: ModuleCalls, steps: Integers
) -> Iterator[Measured]:
    runs = list(part.torch_events(Losses()))
    on_gpu = [each for each in runs if len(kernels_and_copies_in(each))]
    slices = Slices(calls, _operators_among(runs))
    is_kept = _whole_steps(steps, slices.starts[slices.is_call])
    has_operators = _whole_steps(steps, slices.starts[~slices.is_call]) & is_kept
    is_kept = has_operators if has_operators.any() else is_kept

    costs = gpu_costs(on_gpu, slices)
    has_kernels = _whole_steps(steps, costs.times[picked(slices.calls, costs.rows) >= 0]) & is_kept
    if is_on_gpu := bool(has_kernels.any()):
        is_whole = has_kernels & ~_having(steps, lost_launches(on_gpu, part))
        is_kept = is_whole if is_whole.any() else has_kernels
    else:
        costs = host_costs(job, process, part, slices)
    if not is_kept.any():
        return
    steps = steps[is_kept]
    # A node's maker may be missing, as when an export has left out the shortest slices.
    node_ns = (slices.ends - slices.starts) * (steps_at(steps, slices.starts) >= 0)
    has_backward = bool(
        has_operators.any()
        and node_ns[slices.is_untied].sum() <= _MOST_UNTIED_SHARE * node_ns[slices.is_node].sum()
    )
    charges = Charges(slices, CallTree(slices, calls.names), costs, steps, has_backward)
    hides_gpu = not is_on_gpu and bool(on_gpu or len(part.gpu_parts()))
    can_blame = calls.are_all and not hides_gpu
    numbers, starts = steps[:, 0], steps[:, 1]
    if not job.step_ns:
        is_top = slices.is_call & ~slices.is_backward & (slices.callers < 0)
        starts = np.unique(slices.starts[is_top].clip(*steps[0, 1:]))
        starts = starts if len(starts) else steps[:, 1]
        numbers = np.arange(len(starts))
    yield Measured(
        charges.by_layer(), numbers, *charges.by_round(starts), has_backward, is_on_gpu, can_blame
    )


def _operators_among(runs: list[Events]) -> Events | None:
    """A part's operators are all in one trace, though it may have several runs."""
    found = [own for own in (operators_in(each).on_host() for each in runs) if len(own)]
    if not found:
        return None
    indexes = [each.indexes for each in found if each.trace is found[0].trace]
    return replace(found[0], indexes=np.sort(np.concatenate(indexes)))


def _having(steps: Integers, times: Integers) -> Mask:
    return np.bincount(steps_at(steps, times) + 1, minlength=len(steps) + 1)[1:] > 0


def _whole_steps(steps: Integers, times: Integers) -> Mask:
    """Those with such events. A capture may open or close within the first and last of a run."""
    has_any = _having(steps, times)
    padded = np.concatenate([[True], has_any, [True]])
    is_inner: Mask = has_any & padded[:-2] & padded[2:]
    return is_inner if is_inner.any() else has_any
