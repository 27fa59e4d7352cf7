"""A host that waits for its GPU in every step, and so cannot queue the next work in time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from distprof.analysis.profile.intervals import covered_by, is_covered, merged
from distprof.analysis.profile.job import Job
from distprof.analysis.replay.division import HOST, INPUT
from distprof.analysis.replay.graph import Scenario
from distprof.analysis.replay.nodes import steps_at
from distprof.analysis.replay.rank_graph import RankTimes
from distprof.analysis.speed import libraries
from distprof.analysis.speed.blame import extent_of
from distprof.analysis.speed.findings import Finding, InFunction, Syncs
from distprof.analysis.speed.replayed import Replayed
from distprof.analysis.speed.suspects.stalls import least_loss_ns
from distprof.model.arrays import Integers, Mask
from distprof.model.events import DeviceWork, operators_in
from distprof.model.process import Process

_LEAST_SHARE, _LEAST_SHARE_OF_STEPS, _FEWEST_STEPS = 0.1, 0.8, 2


def syncs(replayed: Replayed, others_fixed: Scenario) -> Iterator[Finding]:
    """Only if they cost as much once the other findings are put right."""
    graph = replayed.graph
    places = [
        place
        for place, rank in enumerate(graph.ranks)
        if rank.device_seen_by in ("kernels", "stamps")
        and len(np.unique(steps_at(rank.steps, rank.syncs[:, 1] - 1)))
        >= max(_LEAST_SHARE_OF_STEPS * len(rank.steps), _FEWEST_STEPS)
    ]
    if not (places and replayed.step_count):
        return
    lost_ns = min(
        graph.run(each) - graph.run(replace(each, has_syncs=False))
        for each in (graph.untraced, others_fixed)
    )
    # Between two stamps, a GPU that seemed to keep up may have been at work.
    lost_ns -= np.nanmean(graph.unknown_on_device, axis=0).sum()
    if lost_ns >= least_loss_ns(replayed, _LEAST_SHARE):
        worst = max(places, key=lambda place: replayed.parts_ns[place, HOST])
        cause, evidence = _costliest(replayed, worst)
        evidence = replace(evidence, extent=extent_of(replayed, places))
        yield replayed.finding("host", places, cause, evidence, lost_ns, replayed.every_step)


def _costliest(replayed: Replayed, place: int) -> tuple[InFunction, Syncs]:
    """Each wait answers for the GPU's idle time until the next, and for that of its own call."""
    job, (process, rank, _) = replayed.job, replayed.summaries[place]
    waits = merged(rank.syncs)
    division = RankTimes(job, process, rank.steps).division()
    until = np.column_stack([waits[:, 1], np.append(waits[1:, 1], rank.steps[-1, 2])])
    idle_ns = sum(covered_by(division.stretches(part), until) for part in (HOST, INPUT))

    moments = waits.sum(axis=1) // 2
    doings, numbers = job.profile(process).main.doings_at(moments)
    calls, is_upload = _calls_at(job, process, moments, waits)
    keys = list(zip(numbers.tolist(), calls, is_upload.tolist(), strict=True))
    times = Counter[tuple[int, str | None, bool]]()
    for key, time_ns in zip(keys, np.asarray(idle_ns).tolist(), strict=True):
        times[key] += time_ns
    number, call, uploads = key = times.most_common(1)[0][0]
    function, stage, state = doings[number]
    count, own_count = len(keys) / len(rank.steps), keys.count(key) / len(rank.steps)
    return InFunction("wait", function, state, stage), Syncs(count, own_count, call, uploads)


def _calls_at(
    job: Job, process: Process, moments: Integers, waits: Integers
) -> tuple[list[str | None], Mask]:
    """Each wait's outermost operator or call into C, and whether it was for an unpinned copy."""
    thread = libraries.thread_within(job, process, set(), takes_any=True)
    doings, numbers = thread.doings_at(moments)
    functions = (doings[number].function for number in numbers.tolist())
    calls = [each.label if each and each.category == "c" else None for each in functions]
    is_upload = np.zeros(len(moments), bool)
    for events in process.torch_events():
        copies = DeviceWork(events).copies.labelled(lambda _, name: "HtoD (Pageable" in name)
        is_upload |= is_covered(waits[:, 1] - 1, copies.intervals)
        operators = operators_in(events).labelled(lambda _, name: name.startswith("aten::"))
        operators = operators.only(np.diff(np.searchsorted(moments, operators.intervals))[:, 0] > 0)
        intervals, labels = operators.intervals, operators.label
        for row in np.argsort(np.diff(intervals)[:, 0]).tolist():
            first, last = np.searchsorted(moments, intervals[row])
            calls[first:last] = [operators.labels[labels[row]][1]] * (last - first)
    return calls, is_upload
