"""The job in which planted_faults.py plants its faults, and how it is run."""

import contextlib
import functools
import json
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import distprof

STEPS, BATCH, LENGTH, WIDTH = int(os.environ.get("STEPS", 21)), 4, 16, 64
JOBS = {}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, 0.0, batch_first=True)

    def forward(self, batch):
        return self.layer(batch).square().mean()


class Job:
    """Subclasses plant a fault, where `self.is_faulty` holds."""

    ranks, workers, mode, log_torch = 2, 0, "full", False
    culprits, function, kind, setting = (), None, None, None

    def __init_subclass__(cls):
        JOBS[cls.__name__] = cls

    def __init__(self, rank, has_fault):
        self.rank, self.is_faulty = rank, bool(has_fault) and rank in self.culprits
        self.model = DistributedDataParallel(Model())
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.ended = threading.Event()

    def collate(self, samples):
        return torch.randn(len(samples), LENGTH, WIDTH)

    def batches(self):
        samples = range(STEPS * BATCH)
        return DataLoader(samples, BATCH, num_workers=self.workers, collate_fn=self.collate)

    def around_step(self):
        """For a tool that needs its steps marked."""
        return contextlib.nullcontext()

    def before_step(self, step):
        pass

    def compute(self, step, batch):
        self.model(batch).backward()

    def train(self):
        self.ends = ends = []
        for step, batch in enumerate(self.batches()):
            with self.around_step():
                self.before_step(step)
                self.compute(step, batch)
                self.optimizer.step()
            ends.append(time.perf_counter())
            self.optimizer.zero_grad()
        self.ended.set()
        return ends[-1] - ends[0]


def join_gloo(rank, ranks):
    store = dist.FileStore("store", ranks)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)


def run_rank(job, rank):
    join_gloo(rank, job.ranks)
    seconds = []
    for has_fault, output in enumerate(["before.json", "trace.json"]):
        instance = job(rank, has_fault)
        with distprof.Tracer(output, mode=job.mode, log_torch=job.log_torch):
            seconds.append(instance.train())
        dist.barrier()
    if rank == 0:
        truth = {"ranks": job.culprits, "function": job.function}
        truth |= {"kind": job.kind, "setting": job.setting}
        Path("truth.json").write_text(json.dumps(truth | {"lost_seconds": seconds[1] - seconds[0]}))


def fork_ranks(folder, ranks, run):
    """Calls `run(rank)` in a new folder. If one rank fails, the others are killed."""
    os.makedirs(folder)
    pids = set()
    for rank in range(ranks):
        if pid := os.fork():
            pids.add(pid)
            continue
        try:
            os.chdir(folder)
            if ranks > 1:
                os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), GLOO_SOCKET_IFNAME="lo")
            run(rank)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    while pids:
        ended, status = os.wait()
        pids.remove(ended)
        if status:
            for pid in pids:
                os.kill(pid, signal.SIGKILL)
            sys.exit(f"{folder} failed")


def run_job(name):
    fork_ranks(name, JOBS[name].ranks, functools.partial(run_rank, JOBS[name]))
