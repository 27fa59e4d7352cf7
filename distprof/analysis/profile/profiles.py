"""One process's threads, its waits for other ranks, and its time in each function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from distprof.analysis.profile import serving
from distprof.analysis.profile.autograd_threads import with_autograds_calls
from distprof.analysis.profile.classify import Stage, State, classes_of
from distprof.analysis.profile.inferred_stages import with_inferred_stages
from distprof.analysis.profile.threads import ThreadProfile
from distprof.model import Function
from distprof.model.arrays import Rows
from distprof.model.call_sums import SEGMENT, TOTALS, CallSums
from distprof.model.process import Process

RECOMPILE_INSTANT = "torch.compile recompiles"  # As in capture/watching/recompiles.py.


class Profile:
    def __init__(
        self,
        process: Process,
        steady: tuple[int, int],
        has_tree: bool = False,
        classify: Callable[[Sequence[Function]], list[bytes]] = classes_of,
    ) -> None:
        sums = process.sum_calls(classify, steady, has_tree, RECOMPILE_INSTANT)
        self.functions, self.totals, self.tree = sums.functions, sums.totals, sums.tree
        self.recompiles, self.losses, self.spans = sums.instants, sums.losses, sums.spans
        self.steady_calls_by_thread = sums.steady_calls_by_thread

        def thread_of(tid: int, segments: Rows) -> ThreadProfile:
            overhead = functools.partial(sums.overhead.within, tid)
            return ThreadProfile(segments, sums.functions, overhead)

        self.threads = {tid: thread_of(tid, own) for tid, own in sums.segments.items()}

        self.trains = any(map(serving.trains, sums.segments.values()))

        def claim_to_train(tid: int) -> tuple[bool, int, bool]:
            """A prefetcher loads data, and autograd's own threads run backward."""
            stages, lengths = self.threads[tid].stages, np.diff(self.threads[tid].edges)
            stages = stages * (self.threads[tid].states != State.IMPORT)
            model_ns = int(lengths[np.isin(stages, (Stage.FORWARD, Stage.OPTIMIZER))].sum())
            return Stage.OPTIMIZER in stages, model_ns, tid == process.main_tid

        workers, has_listener = _signs_of_serving(process, sums) if not self.trains else ([], False)
        # Whether it waits for its work. Such a wait holds nothing up.
        self.serves = bool(workers) or has_listener
        # None if `main` stands for several threads.
        self.main_tid = tid = (
            None if workers else max(self.threads, key=claim_to_train, default=None)
        )
        if workers:
            segments, overhead = serving.as_one_thread(
                {each: sums.segments[each] for each in workers},
                sums.overhead.within,
                (process.start_ns, process.stop_ns),
            )
            self.main = ThreadProfile(segments, sums.functions, overhead)
        else:
            segments = np.zeros(1, SEGMENT) if tid is None else sums.segments[tid]
            if tid is not None and not process.has_python_calls:
                segments = with_inferred_stages(segments, process.torch_events(), process.steps)
            # The one that trains.
            others = (own for other, own in sums.segments.items() if other != tid)
            self.main = thread_of(tid or 0, with_autograds_calls(segments, others))
        if tid is not None:
            self.threads[tid] = self.main
        self.serving_span = serving.busy_span(segments) if self.serves else None

    @functools.cached_property
    def has_c_calls(self) -> bool:
        return any(each.category == "c" for each in self._steady_functions)

    @functools.cached_property
    def uses_ddp(self) -> bool:
        return any(
            each.short_file.endswith("nn/parallel/distributed.py")
            or each.qualified_name == "DistributedDataParallel.forward"
            for each in self._steady_functions
        )

    @functools.cached_property
    def _steady_functions(self) -> list[Function]:
        ran = np.flatnonzero(self.totals[:, TOTALS.index("steady_self")]).tolist()
        return [self.functions[index] for index in ran]


def _signs_of_serving(process: Process, sums: CallSums) -> tuple[list[int], bool]:
    """The threads that share its work, and whether it listens for more."""
    if not process.has_python_calls:
        return [], False
    is_rank = process.role.kind == "rank"
    calls = sums.totals[:, TOTALS.index("calls")]
    listens = not is_rank and serving.listens(sums.functions, calls)
    # Threads that run no model may only be helping with the steps of one that waits for them.
    needs_model = is_rank or (len(process.steps) > 0 and not listens)
    return serving.workers_among(sums.segments, process.main_tid, needs_model), listens
