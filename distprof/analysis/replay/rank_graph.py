"""One rank, reduced to its part of the job's graph. It holds nothing of the input."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from distprof.analysis.profile.classify import Stage, State
from distprof.analysis.profile.gpu_work import starts_on_gpu
from distprof.analysis.profile.intervals import NO_INTERVALS, edges_of
from distprof.analysis.profile.job import Job
from distprof.analysis.profile.threads import ThreadProfile
from distprof.analysis.profile.waits import Waits
from distprof.analysis.replay.device_lanes import DeviceLanes
from distprof.analysis.replay.device_work import SeenBy, device_of
from distprof.analysis.replay.division import Division
from distprof.analysis.replay.helpers import feeds_of
from distprof.analysis.replay.nodes import Fragment, Kind, Lane, Nodes, steps_at
from distprof.model.across_ranks.collectives import has_completed, is_on_device
from distprof.model.arrays import Floats, Integers, Mask, Rows
from distprof.model.process import Process

_RUNS_IN_A_JOB, _FEWEST_RUNS_IN_A_STEP, _MOST_RUNS_IN_A_STEP = 100_000, 8, 200
_QUEUED_NS = 1_000_000
_LEAST_SHARE_OF_A_FUNCTION = 1e-3  # Any less has no name in the graph.


@dataclass(frozen=True)
class RankGraph:
    fragment: Fragment
    steps: Integers  # A row for each: its number, start and end on the host.
    step_nodes: Integers  # Its first and last. With a GPU, a step ends when its work does.
    is_restart: Mask  # Whether the step follows no other, and so begins at its measured time.
    first_nodes: Integers  # Of each such step: the host's, and the device's.
    core_waits: Floats  # By step. NaN where it is not known.
    unknown_on_device: Floats  # By step.
    rows: Integers  # Its collectives and messages, in the job's table.
    row_steps: Integers
    arrivals: Integers  # Their nodes.
    ends: Integers
    awaited_from: Integers  # The time at which the host began to wait for each, if it did.
    syncs: Integers  # Where the host stood still for its GPU.
    sync_gates: Integers  # The nodes through which the GPU ends the host's waits.
    parts_ns: Floats  # For each of Parts.
    helpers_busy_share: float
    device_seen_by: SeenBy | None
    kernel_ns: Counter[str]

    @property
    def has_kernels(self) -> bool:
        return self.device_seen_by == "kernels"


class RankTimes:
    """What is known of a rank's waits, before any node is made."""

    def __init__(self, job: Job, process: Process, steps: Integers) -> None:
        profile, table = job.profile(process), job.table.rows
        self.thread, self.steps, self.serves = profile.main, steps, profile.serves
        indexes = job.rows_of(process, with_messages=True)
        self.indexes = indexes[steps_at(steps, table["start"][indexes]) >= 0]
        self.rows = rows = table[self.indexes]
        self._lack_ranks, waits = job.lack_ranks(rows), job.waits(process)
        waits = waits.only(np.isin(waits.targets, self.indexes) & (waits.ends <= steps[-1, 2]))
        order = np.argsort(self.indexes)
        places = order[np.searchsorted(self.indexes[order], waits.targets)]
        waits = waits._replace(targets=places)
        blocked = waits.only(waits.ends > waits.starts)  # An end may have been stamped late.
        rows["end"][blocked.targets] = np.minimum(rows["end"][blocked.targets], blocked.ends)
        self.waits = _by_end_of_step(waits, rows, steps)
        self.device = device_of(process, self.thread, rows, steps, bool(job.step_ns))
        self._gpu_starts = starts_on_gpu(steps, process.gpu_parts())

    def device_spans(self) -> Integers:
        """The steps as the GPU has them. It may be far behind the host."""
        spans = self.steps[:, 1:].copy()
        if self.device:
            items, ends_steps = self.device.items, self.device.ends_steps
            places = steps_at(self.steps, items["launch"])
            ends = np.zeros(len(spans) + 1, np.int64)
            np.maximum.at(ends, places[ends_steps], items["end"][ends_steps])
            spans[:, 1] = np.maximum(spans[:, 1], np.maximum.accumulate(ends[:-1]))
            # What was queued before a first step is not that step's.
            order = np.argsort(items["start"], kind="stable")
            firsts = items[order[np.unique(places[order], return_index=True)[1]]]
            firsts = firsts[firsts["start"] - firsts["launch"] > _QUEUED_NS]
            starts = np.append(spans[:, 0], 0)
            starts[steps_at(self.steps, firsts["launch"])] = firsts["start"]
            starts = np.maximum(starts[:-1], self._gpu_starts)
            is_chained = np.append(False, self.steps[1:, 1] <= self.steps[:-1, 2])
            spans[:, 0] = np.where(is_chained, np.roll(spans[:, 1], 1), starts.clip(0, spans[:, 1]))
        return spans

    def division(self) -> Division:
        spans = self.device_spans()
        return Division(
            self.thread,
            spans,
            self.rows,
            self._lack_ranks,
            self.waits.blocked,
            self.device,
            self.serves,
        )


def _by_end_of_step(waits: Waits, rows: Rows, steps: Integers) -> Waits:
    """What is not seen to be awaited sooner is needed by the end of the step that it ends in."""
    limits = np.append(steps[:, 2], 0)[
        np.searchsorted(steps[:, 2], np.maximum(rows["end"], rows["start"] + 1))
    ]
    waits = waits.only(waits.starts <= limits[waits.targets])
    is_left = (limits > 0) & ~is_on_device(rows) & has_completed(rows)
    is_left[waits.targets] = False
    return waits.and_also(Waits(np.flatnonzero(is_left), limits[is_left], limits[is_left]))


def summarize(job: Job, process: Process, steps: Integers) -> RankGraph:
    times, nodes = RankTimes(job, process, steps), Nodes()
    rows, device, span = times.rows, times.device, (int(steps[0, 1]), int(steps[-1, 2]))
    feeds = list(feeds_of(job, process, span))
    runs = np.clip(
        _RUNS_IN_A_JOB // (len(job.leaders) * len(steps)),
        _FEWEST_RUNS_IN_A_STEP,
        _MOST_RUNS_IN_A_STEP,
    )
    lanes = DeviceLanes(device, times.thread, steps, runs * len(steps)) if device else None

    waits = [times.waits, *(feed.waits for feed in feeds), *([device.waits] if device else [])]
    points = [steps[:, 1:], rows["start"], *(feed.points for feed in feeds)]
    is_restart = np.append(True, steps[1:, 1] > steps[:-1, 2])
    host = Lane(
        nodes,
        edges_of(*points, lanes.points if lanes else NO_INTERVALS),
        np.concatenate([each.blocked for each in waits]),
        np.concatenate([each.ends for each in waits]),
        steps[is_restart, 1],
    )
    _add_host_work(nodes, host, times.thread, steps, times.serves)

    arrivals, ends = nodes.add(rows["arrival"]), nodes.add(rows["end"])
    is_on_host, awaited = ~is_on_device(rows), times.waits.targets
    nodes.link(host.at(rows["start"][is_on_host]), arrivals[is_on_host])
    nodes.link(ends[awaited], host.at(times.waits.ends))
    awaited_from = np.zeros(len(rows), np.int64)
    awaited_from[awaited] = times.waits.starts

    for feed in feeds:
        starts, stops = feed.waits.starts, feed.waits.ends
        doings, places = times.thread.doings_at(starts)
        kinds = np.array([nodes.kind_number(Kind(doing)) for doing in doings], np.int64)[places]
        gates = feed.add_lanes(nodes, host)
        nodes.add_work(host.at(stops), kinds, steps_at(steps, starts), stops - starts, gates)

    step_nodes, sync_gates = host.at(steps[:, 1:]), np.zeros(0, np.int64)
    if device and lanes:
        item_starts, item_ends = lanes.add(nodes, host, arrivals, ends)
        sync_gates = nodes.add(device.items["end"][device.waits.targets], 0)
        nodes.link(item_ends[device.waits.targets], sync_gates)
        nodes.link(sync_gates, host.at(device.waits.ends))
        spans, (last_items, their_steps) = times.device_spans(), lanes.last_items()
        done = nodes.add(spans[:, 1], 0)
        nodes.link(item_ends[last_items], done[their_steps])
        nodes.link(done[:-1][~is_restart[1:]], done[~is_restart])
        is_hosts = (spans[:, 1] == steps[:, 2]) | device.has_kernels
        nodes.link(step_nodes[is_hosts, 1], done[is_hosts])
        step_nodes = np.stack([np.roll(done, 1), done], axis=1)
        step_nodes[is_restart, 0] = nodes.add(spans[is_restart, 0])
        first_items, their_steps = lanes.first_items()
        is_first = is_restart[their_steps] & device.ends_steps[first_items]
        nodes.link(step_nodes[their_steps[is_first], 0], item_starts[first_items[is_first]])

    places = steps_at(process.steps, (steps[:, 1] + steps[:, 2]) // 2)
    core_waits = np.append(process.core_waits, -1)[places].astype(float)
    return RankGraph(
        fragment=nodes.finish(np.append(rows["arrival"], times.waits.ends), steps[:, 1]),
        steps=steps,
        step_nodes=step_nodes,
        is_restart=is_restart,
        first_nodes=np.column_stack(
            [host.roots, step_nodes[is_restart, 0] if device else host.roots]
        ),
        core_waits=np.where(core_waits >= 0, core_waits, np.nan),
        unknown_on_device=device.unknown_ns if device else np.zeros(len(steps)),
        rows=times.indexes,
        row_steps=steps_at(steps, rows["start"]),
        arrivals=arrivals,
        ends=ends,
        awaited_from=awaited_from,
        syncs=device.waits.blocked if device else NO_INTERVALS,
        sync_gates=sync_gates,
        parts_ns=times.division().totals(),
        helpers_busy_share=max((feed.busy_share for feed in feeds), default=0),
        device_seen_by=device.seen_by if device else None,
        kernel_ns=device.kernel_ns if device else Counter(),
    )


def _add_host_work(
    nodes: Nodes, host: Lane, thread: ThreadProfile, steps: Integers, serves: bool
) -> None:
    """What the thread did in each stretch between two points."""
    edges = edges_of(host.points, thread.edges.clip(host.points[0], host.points[-1]))
    places = np.searchsorted(host.points, edges[:-1], "right")
    is_kept = host.is_running[places]
    if serves:  # The time until the next request stays as it is, whatever is put right.
        is_kept &= (thread.states_at(edges[:-1]) != State.WAITING) | (
            thread.stages_at(edges[:-1]) != Stage.OTHER
        )
    starts, ends, places = edges[:-1][is_kept], edges[1:][is_kept], places[is_kept]
    overhead = thread.overhead(starts, ends)
    lengths, (doings, numbers) = ends - starts - overhead, thread.doings_at(starts)
    is_named = (
        np.bincount(numbers, lengths, len(doings)) >= _LEAST_SHARE_OF_A_FUNCTION * lengths.sum()
    )
    kinds = [
        nodes.kind_number(
            Kind(doing if named or doing.state > State.WAKING else doing._replace(function=None))
        )
        for doing, named in zip(doings, is_named.tolist(), strict=True)
    ]
    stretches = host.stretches[places]
    nodes.add_work(stretches, np.array(kinds, np.int64)[numbers], steps_at(steps, starts), lengths)
    nodes.add_overhead(stretches, overhead)
