"""Jobs without a straggler that are slow, or get slower, and healthy jobs that look like them.

    python slow_jobs.py NAME...

They run as those of planted_faults.py do. Without its fault, each has taken the report's advice.
"""

import contextlib
import functools
import os
import sys
import time

import torch
import torch._dynamo
from planted_job import BATCH, JOBS, LENGTH, STEPS, WIDTH, Job, run_job
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader


class SlowJob(Job):
    culprits, device_seconds = (0, 1), 0

    def train(self):
        if self.device_seconds:
            hook = functools.partial(wait_for_device, self.device_seconds)
            self.model.module.register_forward_hook(hook)
        return super().train()

    def use(self, model, **options):
        self.model = DistributedDataParallel(model, **options)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 1e-3)

    def compute(self, step, batch):
        self.model(batch).mean().backward()


def many_layers(count=20):
    return nn.Sequential(*(m for _ in range(count) for m in (nn.Linear(WIDTH, WIDTH), nn.Tanh())))


def wide_layers():
    return nn.Sequential(nn.Linear(WIDTH, 1024), nn.Linear(1024, 2048))


def wait_for_device(seconds, *hook_arguments):
    time.sleep(seconds)


def rank_history(history):
    return sorted(history, key=abs)[len(history) // 2]


class GrowingHistory(SlowJob):
    kind, function = "growth", "rank_history"

    def before_step(self, step):
        if not (step and self.is_faulty):
            self.history = []
        self.history += torch.randn(12_000).tolist()
        rank_history(self.history)


def read_shard(seconds):
    time.sleep(seconds)


class SlowerStorage(SlowJob):
    kind, function, workers = "growth", "read_shard", 1

    def collate(self, samples):
        read_shard(0.1 * (self.is_faulty and samples[0] >= STEPS * BATCH // 2))
        return super().collate(samples)


class LongerAndLonger(SlowJob):
    kind, function = "growth", "Model.forward"

    def collate(self, samples):
        return torch.ones(BATCH, 4 * LENGTH + 5 * samples[0] * self.is_faulty, WIDTH)


def update_average(seconds):
    time.sleep(seconds)


class NewWorkFromSomeStep(SlowJob):
    ranks, culprits, kind, function = 1, [0], "growth", "update_average"
    device_seconds = 0.05

    def before_step(self, step):
        if self.is_faulty and step >= STEPS // 3:
            update_average(0.03)


class AnomalyMode(SlowJob):
    kind, setting = "setting", "anomaly_mode"

    def train(self):
        self.use(many_layers())
        with torch.autograd.set_detect_anomaly(self.is_faulty):
            return super().train()


def open_database(worker):
    time.sleep(0.15)


class WorkersThatRestart(SlowJob):
    kind, setting, device_seconds = "setting", "persistent_workers", 0.03

    def batches(self):
        options = {"worker_init_fn": open_database, "persistent_workers": not self.is_faulty}
        loader = DataLoader(
            range(4 * BATCH), BATCH, num_workers=1, collate_fn=self.collate, **options
        )
        return (batch for _ in range(STEPS // 4) for batch in loader)


class NoWorkers(SlowJob):
    kind, setting, device_seconds = "setting", "num_workers", 0.05

    def batches(self):
        self.workers = 0 if self.is_faulty else 1
        return super().batches()

    def collate(self, samples):
        read_shard(0.03)
        return super().collate(samples)


class TooManyThreads(SlowJob):
    kind, setting = "setting", "threads"

    def __init__(self, rank, has_fault):
        super().__init__(rank, has_fault)
        cores = len(os.sched_getaffinity(0))
        torch.set_num_threads(2 * cores if has_fault else max(cores // 2, 1))

    def collate(self, samples):
        return torch.ones(BATCH, 8 * LENGTH, WIDTH)


class FindUnusedParameters(SlowJob):
    kind, setting = "setting", "find_unused_parameters"

    def train(self):
        self.use(ManyOutputs(), find_unused_parameters=self.is_faulty)
        return super().train()

    def compute(self, step, batch):
        self.model(batch)["loss"].backward()


class ManyOutputs(nn.Module):
    """DDP looks through all that it returns."""

    def __init__(self):
        super().__init__()
        self.layers, self.labels = many_layers(2), [{"id": n, "box": [0] * 4} for n in range(500)]

    def forward(self, batch):
        return {"loss": self.layers(batch).mean(), "labels": self.labels}


class AllReduceInEveryPass(SlowJob):
    kind, setting = "setting", "no_sync"

    def train(self):
        self.use(wide_layers())
        return super().train()

    def compute(self, step, batch):
        for number, part in enumerate(batch[:, :1]):
            syncs = self.is_faulty or number == len(batch) - 1
            with contextlib.nullcontext() if syncs else self.model.no_sync():
                self.model(part).mean().backward()


def clip_rows(rows):
    return torch.stack([row.clamp(-1, 1).mul(2).sub(1) for row in rows])


class LoopOfTinyOperators(SlowJob):
    kind, function = "host", "clip_rows"

    def before_step(self, step):
        rows = torch.ones(3000, 8)
        clip_rows(rows) if self.is_faulty else rows.clamp(-1, 1).mul(2).sub(1)


def add_up(values):
    total = torch.zeros(())
    for index in range(len(values)):
        total += values[index] * 2
    return total


class LoopOfIndexing(SlowJob):
    """Python's operators are no calls, so only torch's events show them."""

    kind, function, log_torch = "host", "add_up", True

    def before_step(self, step):
        values = torch.ones(2000)
        add_up(values) if self.is_faulty else (values * 2).sum()


def activate(batch, checks):
    batch = batch.sin()
    if checks and batch.isnan().any():
        raise ValueError
    return batch.cos()


class GraphBreaks(SlowJob):
    kind, function = "host", "activate"

    def __init__(self, rank, has_fault):
        super().__init__(rank, has_fault)
        torch._dynamo.reset()
        self.compiled = torch.compile(activate, backend="aot_eager")

    def batches(self):
        return (self.collate(range(BATCH)) for _ in range(10 * STEPS))

    def compute(self, step, batch):
        small = batch[0, :1].clone().requires_grad_()
        for _ in range(60):
            small = self.compiled(small, self.is_faulty)
        super().compute(step, batch + small)


class Healthy(SlowJob):
    culprits = ()


class HealthyAndLong(Healthy):
    def batches(self):
        return (self.collate(range(BATCH)) for _ in range(15 * STEPS))


class HealthyWithVariedLengths(Healthy):
    def collate(self, samples):
        return torch.ones(BATCH, LENGTH * (4 + samples[0] * 7 // BATCH % 5), WIDTH)


class HealthyWithManyLayers(Healthy):
    log_torch = True

    def train(self):
        self.use(many_layers(60))
        return super().train()


class HealthyWithPersistentWorkers(Healthy, WorkersThatRestart):
    kind = setting = None


class HealthyWithNoSync(Healthy, AllReduceInEveryPass):
    kind = setting = None


class HealthyWithTwinModels(Healthy):
    """Their all-reduces are alike, but no_sync would let a model's replicas drift apart."""

    def train(self):
        self.use(wide_layers())
        self.twin = self.model, self.optimizer
        self.use(wide_layers())
        return super().train()

    def compute(self, step, batch):
        for model in (self.twin[0], self.model):
            model(batch[0, :1]).mean().backward()
        self.twin[1].step()


class HealthyWithCheapLoading(Healthy):
    def collate(self, samples):
        read_shard(0.0005)
        return super().collate(samples)

    def before_step(self, step):
        wait_for_device(0.02)


class HealthyWithCheapFindUnused(Healthy):
    device_seconds = 0.05

    def train(self):
        self.use(self.model.module, find_unused_parameters=True)
        return super().train()


class HealthyWithLoopOfLargeOperators(Healthy):
    def before_step(self, step):
        state = torch.eye(128)
        for _ in range(300):
            state = torch.mm(state, state)


class HealthyInOneGraph(Healthy, GraphBreaks):
    kind = function = None


NAMES = [name for name in JOBS if name not in ("SlowJob", "Healthy")]

if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or NAMES:
        run_job(name)
