"""Writes what torch.profiler would of a job on a GPU, whose times are exactly known.

The milliseconds of a step:

                 data   forward  backward  all-reduce  optimizer  item()
    the host     0-10   10-14    14-18     18          19-20      20-100
    the GPU             11-31    31-71     61-91       91-96
"""

import itertools
import json

STEP_MS = {
    "data": 10,
    "forward": 21,
    "backward": 40,
    "optimizer": 5,
    "communication": 20,
    "other": 4,
}
BASE_NS = 1_735_632_360 * 10**9
_FIRST_US = 4_203_669_000_000
_MAIN, _AUTOGRAD = 4037, 4099
_OLD_CATEGORIES = {
    "cpu_op": "Operator",
    "user_annotation": "Operator",
    "cuda_runtime": "Runtime",
    "kernel": "Kernel",
}


class _Step:
    def __init__(self, number, ids):
        self._origin_us, self._ids = _FIRST_US + number * 100_000, ids
        self.events = []

    def add(self, category, name, start_ms, ms, tid=_MAIN, pid=_MAIN, arguments=()):
        event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid}
        event |= {"ts": self._origin_us + round(start_ms * 1000), "dur": round(ms * 1000)}
        self.events.append(event | {"args": {"External id": next(self._ids), **dict(arguments)}})
        return event

    def launch(self, operator, host_ms, kernel, gpu_ms, tid=_MAIN, stream=7, arguments=()):
        """Each time is a start and a length."""
        category = "cpu_op" if "::" in operator else "user_annotation"
        self.add(category, operator, *host_ms, tid, arguments=arguments)
        tie = {"correlation": next(self._ids)}
        call = self.add("cuda_runtime", "cudaLaunchKernel", *host_ms, tid, arguments=tie)
        shape = {"device": 0, "stream": stream, "grid": [16, 1, 1], "block": [640, 1, 1]}
        work = self.add("kernel", kernel, *gpu_ms, stream, 0, tie | shape)
        for phase, end in (("s", call), ("f", work)):
            place = {key: end[key] for key in ("pid", "tid", "ts")}
            flow = {"ph": phase, "id": tie["correlation"], "cat": "ac2g", "name": "ac2g"}
            self.events.append(flow | place | ({"bp": "e"} if phase == "f" else {}))


def _events_of(number, layers, ids):
    step = _Step(number, ids)
    step.add("user_annotation", f"ProfilerStep#{number + 5}", 0, 100)
    step.add(
        "user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 10
    )
    step.add("user_annotation", "read_batch", 1, 9)
    for layer in range(layers):
        share, first = 1 / layers, layer / layers
        for operator, host, kernel, (start, length), tid, position in (
            ("aten::mm", 10, "gemm_nn", (11, 20), _MAIN, layer),
            (
                "autograd::engine::evaluate_function: MmBackward0",
                *(14, "gemm_nt", (31, 40), _AUTOGRAD, layers - 1 - layer),
            ),
        ):
            arguments = {"Sequence number": number * layers + position, "Input Dims": [[64, 64]]}
            times = (host + 4 * first, 2 * share), kernel, (start + length * first, length * share)
            step.launch(operator, *times, tid, arguments=arguments)
    message = {"Input Dims": [[10**6]], "Input type": ["float"]}
    kernel = "ncclKernel_AllReduce_RING_LL_Sum_float(ncclDevComm*)"
    step.launch("nccl:all_reduce", (18, 0.5), kernel, (61, 30), _AUTOGRAD, 20, message)
    step.add("user_annotation", "Optimizer.step#SGD.step", 19, 1)
    step.launch("aten::_foreach_add_", (19.25, 0.5), "multi_tensor_apply_kernel", (91, 5))
    step.add("cpu_op", "aten::item", 20, 80)
    return step.events


def _as_in_torch_1(event):
    """Unix times, texts for ids, and other categories."""
    is_on_gpu = event["pid"] == 0
    return event | {
        "cat": _OLD_CATEGORIES.get(event["cat"], "async"),
        "tid": f"stream {event['tid']}" if is_on_gpu else str(event["tid"]),
        "ts": event["ts"] + BASE_NS // 1000,
    }


def write_gpu_trace(path, rank=0, steps=range(4), layers=4, is_old=False):
    header = {"schemaVersion": 1}
    header |= {} if rank is None else {"distributedInfo": {"backend": "nccl", "rank": rank}}
    ids, separator = itertools.count(1), ""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.write(json.dumps(header)[:-1] + ',\n"traceEvents": [\n')
        for number in steps:
            events = _events_of(number, layers, ids)
            events = map(_as_in_torch_1, events) if is_old else events
            file.write(separator + ",\n".join(map(json.dumps, events)))
            separator = ",\n"
        file.write("\n]}\n" if is_old else f'\n], "baseTimeNanoseconds": {BASE_NS}}}\n')
    return path
