"""The settings that a trace can show, each with the time that would go without it.

A rule only finds what is spent. Whether that costs anything is for the replay to say.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from distprof.analysis.profile.classify import Stage, State
from distprof.analysis.profile.intervals import NO_INTERVALS, common, covered_ns, merged
from distprof.analysis.profile.job import Job
from distprof.analysis.speed.findings import SettingName
from distprof.analysis.speed.overheads.regions import Region
from distprof.model import Function
from distprof.model.across_ranks.collectives import OPERATIONS
from distprof.model.arrays import Integers
from distprof.model.process import Process

_NO_ROWS = np.zeros(0, np.int64)
_LOOKED_INTO_SHARE = 0.02
# A batch from a worker costs the training thread about the first, so a cheap one gains nothing.
_HANDOVER_NS, _SHORTEST_BATCH_NS = 1e6, 5e6
_MOST_UPDATES_OF_A_PASS, _SHARE_WITH_VISITS = 0.8, 0.25
_IDLE = [state for state in State if state.is_idle]


class Spent(NamedTuple):
    """By one rank, in its steady steps."""

    amount: float  # Of whatever the rule counts.
    stretches: Integers = NO_INTERVALS  # Of the training thread.
    share: float = 1  # Of those stretches.
    collectives: Integers = _NO_ROWS  # Rows of the job's table.
    function: Function | None = None


_LOADER = r"torch/utils/data/dataloader\.py:"
_DDP = r"torch/nn/parallel/distributed\.py:"
_STACK_FORMATTING = Region(r"torch/fx/traceback\.py:format_stack$")
_WORKER_START = Region(_LOADER + r"_MultiProcessingDataLoaderIter\.__init__$")
_WORKER_START_AND_END = Region(
    _LOADER + r"_MultiProcessingDataLoaderIter\.(__init__|_shutdown_workers)$"
)
_FETCH = Region(r"torch/utils/data/_utils/fetch\.py:.*fetch$")
_OWN_LOADING = Region(
    _LOADER + r"_SingleProcessDataLoaderIter\._next_data$|:enumerate\(DataLoader\)#_Single"
)
_SEARCH_FOR_UNUSED = Region(_DDP + r"_DDPSink\.forward$|:_DDPSink$")
_AFTER_FORWARD = Region(_DDP + r"(.*\.)?_post_forward$")
_OPTIMIZER_STEP = Region(
    r"torch/optim/optimizer\.py:Optimizer\.profile_hook_step.*wrapper$|:Optimizer\.step#"
)
_ZERO_GRAD = Region(r"torch/nn/modules/module\.py:(Module\.)?zero_grad$")
_PARAMETERS = Region(r"torch/nn/modules/module\.py:(Module\.)?(named_)?parameters$")
_RESUMED = Region(r".*:torch_dynamo_resume_in_")
_COMPILED_CALL = Region(r"torch/_dynamo/eval_frame\.py:(_TorchDynamoContext.*|compile_wrapper)$")
_GRAPH_ENTRY = Region(
    r"torch/(_dynamo/eval_frame\.py|_functorch/|autograd/function\.py|fx/\w*graph_module\.py)",
    has_callees=False,
)


def _within(region: Region, job: Job, process: Process) -> Spent | None:
    found = region.functions_in(job.profile(process))
    function = max(found, key=lambda each: found[each].total_ns, default=None)
    if not function or found[function].total_ns < _LOOKED_INTO_SHARE * job.steady_ns:
        return None
    return Spent(found[function].calls, region.stretches(job, process), function=function)


def _anomaly_mode(job: Job, process: Process) -> Spent | None:
    """Autograd formats the stack for each node that it makes."""
    return _within(_STACK_FORMATTING, job, process)


def _restarted_workers(job: Job, process: Process) -> Spent | None:
    """Workers that stay would still need as long for an epoch's first batch."""
    if not (starts := _WORKER_START.sums(job.profile(process)).calls):
        return None
    stretches, (start_ns, stop_ns) = (
        _WORKER_START_AND_END.stretches(job, process),
        job.steady(process),
    )
    waits = [
        (child.start_ns, fetches[0, 0])
        for child in process.children
        if child.loader_worker in (0, -1) and start_ns < child.start_ns < stop_ns
        if len(fetches := _FETCH.stretches(job, child))
    ]
    thread = job.profile(process).main
    loading = thread.stretches(thread.stages == Stage.DATA)
    return Spent(
        starts, merged(stretches, common(merged(np.array(waits, np.int64).reshape(-1, 2)), loading))
    )


def _no_workers(job: Job, process: Process) -> Spent | None:
    spent = _within(_OWN_LOADING, job, process)
    if not spent or (each_ns := covered_ns(spent.stretches) / spent.amount) < _SHORTEST_BATCH_NS:
        return None
    return spent._replace(share=1 - _HANDOVER_NS / each_ns, function=None)


def _too_many_threads(job: Job, process: Process) -> Spent | None:
    """The training thread's waits for a core. Its spinning for the other threads does not show."""
    if not (fitting := job.threads_that_fit(process)):
        return None
    thread = job.profile(process).main
    is_running = (thread.states == State.RUNNING) & (thread.stages != Stage.DATA)
    running_ns = thread.time_where(~np.isin(thread.states, _IDLE), *process.steps[:, 1:].T)
    is_known = (process.core_waits >= 0) & (process.steps[:, 0] >= job.first_steady_step)
    share = process.core_waits[is_known].sum() / max(running_ns[is_known].sum(), 1)
    return Spent(fitting, thread.stretches(is_running), min(float(share), 1))


def _find_unused_parameters(job: Job, process: Process) -> Spent | None:
    """It copies the output, searches the graph, and all-reduces which parameters were used."""
    if not (count := _SEARCH_FOR_UNUSED.sums(job.profile(process)).calls):
        return None
    rows, passes = _all_reduces_in_backward(job, process)
    searching = _within(_AFTER_FORWARD, job, process) or Spent(0)
    is_last = np.diff(passes, append=-1) != 0
    return searching._replace(amount=count, collectives=rows[is_last])


def _all_reduce_in_every_pass(job: Job, process: Process) -> Spent | None:
    """Passes with no optimizer between them, which reduce just what the last of them does."""
    profile = job.profile(process)
    rows, passes = _all_reduces_in_backward(job, process)
    if not (profile.uses_ddp and len(rows)):
        return None
    table, thread = job.table.rows[rows], profile.main
    _, firsts, counts = np.unique(passes, return_index=True, return_counts=True)
    sizes = np.add.reduceat(table["bytes"], firsts)
    updates = thread.stretches(thread.stages == Stage.OPTIMIZER)[:, 0]
    rounds = np.searchsorted(updates, table["start"][firsts])
    lasts = np.searchsorted(rounds, rounds, "right") - 1
    is_needless = (lasts > np.arange(len(rounds))) & (rounds < len(updates))
    is_needless &= (counts == counts[lasts]) & (sizes == sizes[lasts])
    # Passes that each have an update of their own are those of several models.
    updates_made = max(each.sums(profile).calls for each in (_OPTIMIZER_STEP, _ZERO_GRAD))
    if updates_made >= _MOST_UPDATES_OF_A_PASS * len(rounds):
        return None
    if is_needless.any() and _PARAMETERS.sums(profile).calls >= len(rounds):
        # Code that visits the parameters between two passes may update or clip them there.
        visits = common(
            _PARAMETERS.stretches(job, process), thread.stretches(thread.stages == Stage.OTHER)
        )
        is_followed = np.diff(np.searchsorted(visits[:, 0], table["start"][firsts]), append=0) > 0
        if is_followed[is_needless].mean() >= _SHARE_WITH_VISITS:
            return None
    if 2 * len(np.unique(rounds[is_needless])) <= len(np.unique(rounds)):
        return None
    return Spent(
        float(np.median(np.bincount(rounds)[rounds])), collectives=rows[is_needless.repeat(counts)]
    )


def _all_reduces_in_backward(job: Job, process: Process) -> tuple[Integers, Integers]:
    """With the pass of each. A group that also reduces in forward is a sharded model's."""
    thread, rows = job.profile(process).main, job.rows_of(process)
    table = job.table.rows[rows]
    is_kept = (table["operation"] == OPERATIONS["all_reduce"]) & (
        table["start"] >= job.steady(process)[0]
    )
    stages = thread.stages_at(table["start"])
    is_kept &= ~np.isin(table["member"], table["member"][is_kept & (stages == Stage.FORWARD)])
    is_kept &= stages == Stage.BACKWARD
    forwards = thread.stretches(np.isin(thread.stages, (Stage.FORWARD, Stage.OPTIMIZER)))[:, 0]
    return rows[is_kept], np.searchsorted(forwards, table["start"][is_kept])


def _graph_breaks(job: Job, process: Process) -> Spent | None:
    """The entries to the extra graphs. What fusing them would gain, no trace can show."""
    profile = job.profile(process)
    resumed = _RESUMED.functions_in(profile)
    # The time of a function that light mode turned off would count as its caller's.
    if not resumed or any(part.turned_off for part in process.parts):
        return None
    breaks = sum(each.calls for each in resumed.values())
    share = breaks / (breaks + max(_COMPILED_CALL.sums(profile).calls, 1))
    commonest = max(resumed, key=lambda each: resumed[each].calls)
    name = commonest.qualified_name.rpartition("torch_dynamo_resume_in_")[2].rpartition("_at_")[0]
    stretches = _GRAPH_ENTRY.stretches(job, process)
    return Spent(breaks, stretches, share, function=commonest._replace(qualified_name=name))


class Rule(NamedTuple):
    name: SettingName
    find: Callable[[Job, Process], Spent | None]
    least_share: float  # Of the steady time, that the replay must gain.
    is_usual_alone: bool = False  # Whether a rank with more of it than its peers is a straggler.


RULES = (
    Rule("anomaly_mode", _anomaly_mode, 0.05),
    Rule("persistent_workers", _restarted_workers, 0.05),
    Rule("num_workers", _no_workers, 0.15, is_usual_alone=True),
    Rule("threads", _too_many_threads, 0.15),
    Rule("find_unused_parameters", _find_unused_parameters, 0.1),
    Rule("no_sync", _all_reduce_in_every_pass, 0.05),
    Rule("graph_breaks", _graph_breaks, 0.05),
)
