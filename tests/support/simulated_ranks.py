"""Simulated hosts, streams and process groups, and what torch.profiler would record of them.

A rank's program first runs without times, and only says which moment follows which. `Moments.times`
then gives each its time.
"""

import collections
import contextlib
import graphlib
import itertools
import json
from typing import NamedTuple

from support.simulated_gpu import BASE_NS

_FIRST_US, _CALL_US, _LAUNCH_US, _COMPUTE_STREAM = 4_203_669_000_000, 2, 6, 7
_WAIT = "<built-in method wait of PyCapsule object at 0x7f972f375110>"
# The dispatcher's operator, the backend's range, NCCL's name for it, and NCCL's kernel.
_OPERATIONS = {
    "all_reduce": ("allreduce_", "all_reduce", "allreduce", "AllReduce_Sum_f32_RING_LL"),
    "all_gather": ("_allgather_base_", "_all_gather_base", "_allgather_base", "AllGather_RING_LL"),
    "reduce_scatter": (
        *("_reduce_scatter_base_", "_reduce_scatter_base", "_reduce_scatter_base"),
        "ReduceScatter_Sum_f32_RING_LL",
    ),
    "send": ("send", "send", "send", "SendRecv"),
    "recv": ("recv_", "recv", "recv", "SendRecv"),
}


class Group(NamedTuple):
    name: str
    description: str
    ranks: tuple[int, ...]


class Moments:
    """Each is a number, and comes so many microseconds after the last of those before it."""

    def __init__(self):
        self._earlier, self._us, self._planted, self._meetings = {}, [], set(), {}

    def after(self, earlier, us=0, is_planted=False):
        moment = len(self._us)
        self._earlier[moment] = list(earlier)
        self._us.append(us)
        if is_planted:
            self._planted.add(moment)
        return moment

    def meet(self, key, arrival, us):
        """The end of a transfer, which begins when all who have this key have arrived."""
        if key not in self._meetings:
            self._meetings[key] = self.after([], us)
        self._earlier[self._meetings[key]].append(arrival)
        return self._meetings[key]

    def times(self):
        """With the planted delays, and without. A deadlock raises CycleError."""
        delayed, clean = [0] * len(self._us), [0] * len(self._us)
        for moment in graphlib.TopologicalSorter(self._earlier).static_order():
            earlier, us = self._earlier[moment], self._us[moment]
            delayed[moment] = max(map(delayed.__getitem__, earlier), default=0) + us
            us *= moment not in self._planted
            clean[moment] = max(map(clean.__getitem__, earlier), default=0) + us
        return delayed, clean


class _Rank:
    def __init__(self, moments, rank, has_stacks):
        self.moments, self.rank, self._has_stacks = moments, rank, has_stacks
        self.pid = self.tid = 4000 + 100 * rank
        self.now, self.events, self.groups = moments.after([]), [], {}
        self._ids, self._counts, self._external_id = itertools.count(1), collections.Counter(), 0

    def spend(self, us, is_planted=False):
        self.now = self.moments.after([self.now], us, is_planted)

    def block_until(self, moment):
        self.now = self.moments.after([self.now, moment])

    @contextlib.contextmanager
    def range(self, category, name, arguments=()):
        start, outer = self.now, self._external_id
        if category in ("cpu_op", "user_annotation"):
            self._external_id = next(self._ids)
        key = "Python id" if category == "python_function" else "External id"
        number = next(self._ids) if category == "python_function" else self._external_id
        self.spend(_CALL_US)
        yield
        self.spend(_CALL_US)
        if self._has_stacks or category != "python_function":
            self._add(category, name, self.tid, start, self.now, {key: number, **dict(arguments)})
        self._external_id = outer

    def call(self, name):
        return self.range("python_function", name)

    def _add(self, category, name, tid, start, end, arguments, pid=None):
        pid = self.pid if pid is None else pid
        self.events.append((category, name, pid, tid, start, end, arguments))

    def _meet(self, operation, group, peer, arrival, us):
        """Collectives pair up in their order within a group, and messages within a direction."""
        self.groups[group.name] = group
        ends = {"send": (self.rank, peer), "recv": (peer, self.rank)}.get(operation)
        self._counts[group.name, ends] += 1
        return self.moments.meet((group.name, ends, self._counts[group.name, ends]), arrival, us)

    def write(self, path, world_size, times):
        groups = [
            {"pg_name": name, "pg_desc": description, "backend_config": self.backend_config}
            | {"pg_size": len(ranks), "ranks": ranks}
            for name, description, ranks in self.groups.values()
        ]
        job = {"backend": self.backend, "rank": self.rank, "world_size": world_size}
        trace = {"schemaVersion": 1, "with_stack": int(self._has_stacks)}
        if world_size > 1:
            trace["distributedInfo"] = job | {"pg_count": len(groups), "pg_config": groups}
        trace |= {"traceEvents": list(self._json_events(times)), "baseTimeNanoseconds": BASE_NS}
        path.write_text(json.dumps(trace))

    def _json_events(self, times):
        for category, name, pid, tid, start, end, arguments in self.events:
            place = {"pid": pid, "tid": tid, "ts": _FIRST_US + times[start]}
            length = {"dur": times[end] - times[start], "args": arguments}
            yield {"ph": "X", "cat": category, "name": name, **place, **length}
            if "correlation" in arguments:
                phase = {"ph": "s"} if pid == self.pid else {"ph": "f", "bp": "e"}
                yield (
                    phase | {"id": arguments["correlation"], "cat": "ac2g", "name": "ac2g"} | place
                )
        for pid, tid in sorted({event[2:4] for event in self.events}):
            name = f"thread {tid} (python)" if pid == self.pid else f"stream {tid} "
            place = {"pid": pid, "tid": tid, "ts": _FIRST_US}
            yield {"ph": "M", "name": "thread_name", **place, "args": {"name": name}}


class GlooRank(_Rank):
    """As in torch's own traces, gloo's ranges name neither their group nor their peer."""

    backend, backend_config = "gloo", "cpu:gloo,cuda:gloo"

    def __init__(self, moments, rank, has_stacks):
        super().__init__(moments, rank, has_stacks)
        self._workers = {}  # A thread's id, and when it is next free.

    def compute(self, kernel, us, is_planted=False):
        self.spend(us, is_planted)

    def autograd_thread(self):
        return contextlib.nullcontext()

    def synchronize(self):
        pass

    def start(self, operation, group, us, peer=None, is_async=True):
        operator, name = _OPERATIONS[operation][:2]
        arguments = {"External id": next(self._ids)}
        with self.range("cpu_op", f"c10d::{operator}"):
            start = self.now
        if peer is not None:
            # A message's range is on the caller's thread, and is open until its wait returns.
            return self._meet(operation, group, peer, start, us), (f"gloo:{name}", start, arguments)
        worker = group.name, self._counts[group.name, None] % 2
        tid, free = self._workers.get(worker, (self.pid + 10 + len(self._workers), start))
        start = self.moments.after([start, free], _LAUNCH_US)
        end = self._meet(operation, group, peer, start, us)
        self._workers[worker] = tid, end
        name = f"gloo:{'all_gather' if operation == 'all_gather' else operation}"
        self._add("user_annotation", name, tid, start, end, arguments)
        return end, None

    def wait(self, work):
        end, message = work
        with self.call(_WAIT):
            self.block_until(end)
            if message:
                name, start, arguments = message
                self._add("user_annotation", name, self.tid, start, self.now, arguments)


class CudaRank(_Rank):
    """The host only enqueues. A synchronous collective is on the compute stream, as from 2.8."""

    backend, backend_config = "nccl", "cuda:nccl"

    def __init__(self, moments, rank, has_stacks, has_sync_events):
        super().__init__(moments, rank, has_stacks)
        self._has_sync_events, self._device, self._streams = has_sync_events, rank % 8, {}
        self._next_after = collections.defaultdict(list)  # What a stream's next work must follow.

    def compute(self, kernel, us, is_planted=False):
        start, tie = self._launch(_COMPUTE_STREAM)
        end = self.moments.after([start], us, is_planted)
        self._run("kernel", kernel, _COMPUTE_STREAM, start, end, tie)

    @contextlib.contextmanager
    def autograd_thread(self):
        self.tid = self.pid + 1
        yield
        self.tid = self.pid

    def synchronize(self, copy="Memcpy DtoH (Device -> Pinned)"):
        start, tie = self._launch(_COMPUTE_STREAM, "cudaMemcpyAsync")
        end = self.moments.after([start], _CALL_US)
        self._run("gpu_memcpy", copy, _COMPUTE_STREAM, start, end, tie)
        with self._runtime("cudaStreamSynchronize") as tie:
            start = self.now
            self.block_until(end)
            self._note_sync("Stream Sync", _COMPUTE_STREAM, start, tie)

    def start(self, operation, group, us, peer=None, is_async=True):
        operator, name, collective, kernel = _OPERATIONS[operation]
        facts = {
            "Collective name": collective,
            "In msg nelems": 1000 * us,
            "Out msg nelems": 1000 * us,
            "dtype": "Float",
            "Group size": len(group.ranks),
            "Process Group Name": group.name,
            "Process Group Description": group.description,
            "Process Group Ranks": str(list(group.ranks)),
        }
        if peer is not None:
            facts["Dst Rank" if operation == "send" else "Src Rank"] = peer
            arrow = "->" if operation == "send" else "<-"
            name += f" {group.ranks.index(self.rank)}{arrow}{group.ranks.index(peer)}"
        stream, key = _COMPUTE_STREAM, (group.name, None if peer is None else operation)
        with (
            self.range("cpu_op", f"c10d::{operator}"),
            self.range("cpu_op", "record_param_comms", facts),
        ):
            if is_async:
                stream = self._streams.setdefault(key, 20 + len(self._streams))
                self._wait_for(self._record(_COMPUTE_STREAM), stream)
            with self.range("user_annotation", f"nccl:{name}"):
                start, tie = self._launch(stream, "cudaLaunchKernelExC")
                end = self._meet(operation, group, peer, start, us)
                kernel = f"ncclDevKernel_{kernel}(ncclDevKernelArgsStorage<4096ul>)"
                self._run("kernel", kernel, stream, start, end, tie | facts)
            return self._record(stream) if is_async else None

    def wait(self, work):
        if work:
            with self.call(_WAIT):
                self._wait_for(work, _COMPUTE_STREAM)

    @contextlib.contextmanager
    def _runtime(self, name):
        tie = {"External id": self._external_id, "correlation": next(self._ids)}
        with self.range("cuda_runtime", name, tie):
            yield tie

    def _launch(self, stream, name="cudaLaunchKernel"):
        with self._runtime(name) as tie:
            ready = self.moments.after([self.now], _LAUNCH_US)
        return self.moments.after([ready, *self._next_after[stream]], 1), tie

    def _run(self, category, name, stream, start, end, arguments):
        self._next_after[stream] = [end]
        self._add_on_device(category, name, stream, start, end, arguments)

    def _add_on_device(self, category, name, stream, start, end, arguments):
        place = {"device": self._device, "context": 1, "stream": stream}
        self._add(category, name, stream, start, end, arguments | place, pid=self._device)

    def _record(self, stream):
        with self._runtime("cudaEventRecord") as tie:
            return stream, tie["correlation"], tuple(self._next_after[stream])

    def _wait_for(self, event, stream):
        source, correlation, moments = event
        with self._runtime("cudaStreamWaitEvent") as tie:
            self._next_after[stream] += moments
            awaited = {"wait_on_stream": source, "wait_on_cuda_event_record_corr_id": correlation}
            self._note_sync("Stream Wait Event", stream, self.now, tie | awaited)

    def _note_sync(self, kind, stream, start, arguments):
        if self._has_sync_events:
            arguments = arguments | {"cuda_sync_kind": kind}
            self._add_on_device("cuda_sync", kind, stream, start, self.now, arguments)
