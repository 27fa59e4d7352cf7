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
    "get": "Queue.get (multiprocessing/queues.py:98)",
    "notify": "Condition.notify (threading.py:394)",
    "worker": "_worker_loop (torch/utils/data/_utils/worker.py:228)",
    "trainer": "Trainer.train (transformers/trainer.py:1465)",
    "on_step_end": "Callback.on_step_end (transformers/trainer_callback.py:70)",
    "model": "Model.forward (transformers/models/model.py:40)",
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


class Timeline:
    """A job's trace, call by call. Times are in milliseconds."""

    def __init__(self, ranks, line=1):
        self._ranks, self._line, self._events = ranks, line, []
        self._processes = {
            rank: {"pid": 100 + rank, "name": f"rank {rank} (host)", "role": "rank", "rank": rank}
            for rank in range(ranks)
        }

    def worker_of(self, rank):
        """Returns what stands for it in place of a rank."""
        entry = {"name": f"rank {rank} DataLoader worker 0", "role": "worker", "rank": rank}
        self._processes[10**4 + rank] = entry | {"pid": 100 + 10**4 + rank}
        return 10**4 + rank

    def call(self, rank, path, start, end):
        if end > start:
            self._events += _slices(path, 100 + rank, start, end - start, self._line)
        return end

    def calls(self, rank, work, start):
        for path, length in work.items():
            start = self.call(rank, path, start, start + length)
        return start

    def all_reduce(self, rank, sequence, start, end, **more):
        group = {"group": "0", "group_size": self._ranks, "seq": sequence, "bytes": 10**6} | more
        self._events.append(
            _slice("collective", "all_reduce", 100 + rank, 1, start, end - start, **group)
        )

    def meet(self, sequence, arrivals, issues=None, transfer_ms=TRANSFER_MS):
        """An all-reduce, which waits on a GPU if it was issued earlier. Returns the end."""
        end = max(arrivals) + transfer_ms
        for rank, arrival in enumerate(arrivals):
            issue = issues[rank] if issues else arrival
            self.call(rank, "train time.item" if issues else "sync all_reduce", issue, end)
            queued = {"queued_seconds": (arrival - issue) / 1000} if issues else {}
            self.all_reduce(rank, sequence, issue, end, **queued)
        return end

    def overlap(self, sequence, issues, waits):
        """One that each rank waits for only later, if it is not over by then."""
        end = max(issues) + TRANSFER_MS
        for rank, (issue, wait) in enumerate(zip(issues, waits, strict=True)):
            self.all_reduce(rank, sequence, issue, end)
            self.call(rank, "sync all_reduce", wait, end)
        return max(end, *waits)

    def end_step(
        self,
        step,
        start,
        arrivals,
        issues=None,
        core_waits=None,
        transfer_ms=TRANSFER_MS,
        sequence=0,
    ):
        """With such a meeting. Returns the end."""
        end = self.meet(sequence or step + 1, arrivals, issues, transfer_ms)
        self.mark_step(step, start, end, core_waits, len(arrivals))
        return end

    def mark_step(self, step, start, end, core_waits=None, ranks=None):
        for rank in range(ranks or self._ranks):
            pid = 100 + rank
            wait_ms = core_waits[rank] if core_waits else 0
            wait = {} if wait_ms is None else {"core_wait_ns": wait_ms * 10**6}
            self._events.append(_slice("step", f"step {step}", pid, 2, start, end - start, **wait))

    def write(self, path):
        processes = list(self._processes.values())
        summary = {"processes": processes, "own_files": ["train.py"], "losses": {}}
        path.write_text(json.dumps({"traceEvents": self._events, "distprof": summary}))
        return path


def write_job(path, work_of, ranks=2, steps=11, line=1, core_wait_of=lambda rank, step: 0):
    """`work_of(rank, step)` gives a dict of paths and milliseconds. An all-reduce follows them."""
    job, now = Timeline(ranks, line), 0
    for step in range(steps):
        arrivals = [job.calls(rank, work_of(rank, step), now) for rank in range(ranks)]
        waits = [core_wait_of(rank, step) for rank in range(ranks)]
        now = job.end_step(step, now, arrivals, core_waits=waits)
    return job.write(path)
