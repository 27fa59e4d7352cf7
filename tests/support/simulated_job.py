"""Writes the trace of a job whose times are exactly as given."""

import json

LIBRARY = {
    "next": "_BaseDataLoaderIter.__next__ (torch/utils/data/dataloader.py:700)",
    "get_data": "_MultiProcessingDataLoaderIter._get_data (torch/utils/data/dataloader.py:1400)",
    "module": "Module._call_impl (torch/nn/modules/module.py:1700)",
    "backward": "Tensor.backward (torch/_tensor.py:570)",
    "step": "SGD.step (torch/optim/sgd.py:100)",
    "save": "save (torch/serialization.py:900)",
    "saver": "Trainer._save_checkpoint (transformers/trainer.py:3000)",
    "monitor": "TMonitor.run (tqdm/_monitor.py:62)",
    "info": "Logger.info (logging/__init__.py:1500)",
    "wait": "Event.wait (threading.py:637)",
    "all_reduce": "all_reduce (torch/distributed/distributed_c10d.py:2800)",
}
TRANSFER_MS = 2


def _slices(path, pid, start_ms, length_ms, line):
    """A path is calls from the outermost, such as "load next get_data"."""
    for name in path.split(" "):
        if name == "gc":
            category, name = "gc", "gc (generation 2)"
        elif name.startswith("time."):
            category = "c"
        elif name.startswith("aten::"):
            category = "cpu_op"
        else:
            category, name = "python", LIBRARY.get(name, f"{name} (train.py:{line})")
        yield _slice(category, name, pid, pid, start_ms, length_ms)


def _slice(category, name, pid, tid, start_ms, length_ms, **arguments):
    place = {"pid": pid, "tid": tid, "ts": start_ms * 1000, "dur": length_ms * 1000}
    return {"ph": "X", "cat": category, "name": name, **place, "args": arguments}


def write_job(path, work_of, ranks=2, steps=11, line=1, core_wait_of=lambda rank, step: 0):
    """`work_of(rank, step)` gives a dict of paths and milliseconds. An all-reduce follows them."""
    events, now = [], 0
    for step in range(steps):
        work = [work_of(rank, step) for rank in range(ranks)]
        end = now + max(sum(each.values()) for each in work) + TRANSFER_MS
        for rank, own in enumerate(work):
            pid, start = 100 + rank, now
            for calls, length in own.items():
                events += _slices(calls, pid, start, length, line) if length else []
                start += length
            events += _slices("sync all_reduce", pid, start, end - start, line)
            group = {"group": "0", "group_size": ranks, "seq": step + 1, "bytes": 10**6}
            events.append(_slice("collective", "all_reduce", pid, 1, start, end - start, **group))
            wait_ms = core_wait_of(rank, step)
            wait = {} if wait_ms is None else {"core_wait_ns": wait_ms * 10**6}
            events.append(_slice("step", f"step {step}", pid, 2, now, end - now, **wait))
        now = end
    processes = [
        {"pid": 100 + rank, "name": f"rank {rank} (host)", "role": "rank", "rank": rank}
        for rank in range(ranks)
    ]
    summary = {"processes": processes, "own_files": ["train.py"], "losses": {}}
    path.write_text(json.dumps({"traceEvents": events, "distprof": summary}))
    return path
