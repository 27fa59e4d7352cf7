"""Small JSON traces which, between them, hold every field that distprof reads."""

import json

from support import readers
from support.simulated_gpu import write_gpu_trace

PID = 4037
_NCCL = {"Collective name": "allreduce", "dtype": "Float", "Group size": 2}
_NCCL |= {"In msg nelems": 8, "Out msg nelems": 8, "Process Group Name": "0"}
_NCCL |= {"Process Group Description": "default_pg", "Process Group Ranks": "[0, 1]"}
_CONVOLUTION = {"Input Dims": [[1, 3, 8, 8], [4, 3, 3, 3]]}
_CONVOLUTION |= {"Concrete Inputs": ["", "", "", "[1, 1]", "[0, 0]", "[1, 1]", "1"]}
_MEMORY = {"Device Type": 1, "Device Id": 0, "Bytes": 8, "Total Allocated": 8, "Total Reserved": 9}


def event(name, ts=0, dur=5, cat="cpu_op", **fields):
    usual = {"ph": "X", "cat": cat, "name": name, "pid": PID, "tid": PID, "ts": ts, "dur": dur}
    return usual | fields


def _metadata(topic, **arguments):
    return {"ph": "M", "name": topic, "pid": PID, "tid": PID, "args": arguments}


def _on_gpu(folder, rank, is_old=False):
    path = write_gpu_trace(folder / "sample.json", rank, range(3), 1, is_old)
    document = json.loads(path.read_text())
    path.unlink()
    for each in document["traceEvents"]:
        if each["name"].startswith("ncclKernel") and not is_old:
            each["args"] |= _NCCL
    return {"deviceProperties": [{"id": 0, "name": "GPU", "numSms": 108}]} | document


def _on_cpu(rank):
    """Rank 1 is late for each collective."""
    events = [
        _metadata("process_name", name="python"),
        _metadata("process_labels", labels="CPU"),
        _metadata("thread_name", name="thread 1 (python)"),
        _metadata("thread_sort_index", sort_index=1),
        event("PyTorch Profiler (0)", 0, 300_000, "Trace", pid="Spans", tid="PyTorch Profiler"),
    ]
    for ts in range(0, 300_000, 100_000):
        work = 20_000 + 50_000 * rank
        message = {"Input Dims": [[8]], "Input type": ["float"]}
        events += [
            event("train.py(3): work", ts, work, "python_function"),
            event("aten::conv2d", ts + 1, 50, args=_CONVOLUTION),
            event("aten::mm", ts + 60, 9, args={"Input Dims": [[2, 3], [3, 4]]}),
            event("[memory]", ts + 2, ph="i", args=dict(_MEMORY)),
            event("queue", ts, ph="C", args={"length": 3}),
            event("gloo:all_reduce", ts + work, 80_000 - work, "user_annotation", args=message),
            event("Optimizer.step#SGD.step", ts + 90_000, 5000, "user_annotation"),
        ]
    group = {"backend": "gloo", "rank": rank, "world_size": 2}
    return {"distributedInfo": group, "with_flops": 1, "record_shapes": 1, "traceEvents": events}


def _of_distprof():
    events, processes = [], []
    recompile = {"function": "f", "file": "train.py", "package": "", "line": 3, "reason": "shape"}
    for rank, pid in enumerate((10, 20)):
        for role, own, name in (("rank", pid, "python"), ("worker", pid + 1, "DataLoader worker")):
            processes.append(
                {"pid": own, "name": f"rank {rank} {name}", "role": role, "rank": rank}
            )
        for step in range(4):
            ts, work, main = step * 100_000, 20_000 + 50_000 * rank, {"pid": pid, "tid": pid}
            call = {"group": "0", "seq": step + 1, "bytes": 8, "group_size": 2, "peer": 0}
            call |= {"queued_seconds": 0.001}
            events += [
                event(f"step {step}", ts, 100_000, "step", pid=pid, args={"core_wait_ns": 5}),
                event("work (train.py:3)", ts, work, "python", **main),
                event("time.sleep", ts + 1, work - 2, "c", **main),
                event("torch.compile recompiles", ts, ph="i", args=dict(recompile), **main),
                event("all_reduce", ts + work, 80_000 - work, "collective", pid=pid, args=call),
                event("CPU memory", ts, 0, "memory", ph="C", pid=pid, args={"allocated": 8}),
                event("load (train.py:9)", ts, 9000, "python", pid=pid + 1),
            ]
    summary = {"start_unix_ns": 1_800_000_000 * 10**9, "processes": processes}
    summary |= {"own_files": ["train.py"], "losses": {"overwritten_calls": 2}}
    summary |= {"complete_from_ns": 1, "complete_until_ns": None}
    return {"traceEvents": events, "distprof": summary}


def sample_traces(folder):
    """Each sample is a document for each of a job's files. `folder` is for scratch."""
    samples = {
        "gpu": [_on_gpu(folder, rank) for rank in (0, 1)],
        "torch 1": [_on_gpu(folder, None, is_old=True)],
        "cpu": [_on_cpu(rank) for rank in (0, 1)],
        "distprof": [_of_distprof()],
    }
    (folder / "ranks").mkdir()
    for rank, document in enumerate(samples["gpu"]):
        (folder / f"ranks/{rank}.json").write_text(json.dumps(document))
    merged = readers.read(folder / "ranks", "export").trace.path
    return samples | {"merged": [json.loads(merged.read_text())]}
