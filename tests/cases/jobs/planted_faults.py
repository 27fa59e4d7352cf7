"""Training jobs on gloo, each with one planted fault or with none.

    python planted_faults.py NAME...

Each job runs in a folder of its name, on ranks that are forked from this process. It trains twice,
traced both times: into before.json without its fault, and into trace.json with it. truth.json has
who is to blame, and how much longer the steps after the first took by the job's own clock.
"""

import contextlib
import functools
import gc
import logging
import os
import queue
import random
import subprocess
import sys
import threading
import time

import torch
import torch._dynamo
import torch.distributed as dist
from planted_job import BATCH, JOBS, LENGTH, STEPS, WIDTH, Job, run_job


def spinner(name):
    """A function of that name, which computes for so many seconds."""

    def spin(seconds):
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            for _ in range(5000):
                pass

    spin.__code__ = spin.__code__.replace(co_name=name, co_qualname=name)
    return spin


normalize_text, augment, tokenize, update_ema, poll_metrics = map(
    spinner, ["normalize_text", "augment", "tokenize", "update_ema", "poll_metrics"]
)


class SlowCollate(Job):
    workers, culprits, function = 1, [1], "normalize_text"

    def collate(self, samples):
        normalize_text(0.1 * self.is_faulty)
        return super().collate(samples)


def read_shard(seconds):
    time.sleep(seconds)


class SlowStorage(Job):
    ranks, workers, culprits, function = 4, 2, [2], "read_shard"

    def collate(self, samples):
        read_shard(0.3 * self.is_faulty)
        return super().collate(samples)


class LoadingWithoutWorkers(Job):
    ranks, culprits, function = 3, [0], "augment"

    def collate(self, samples):
        augment(0.07 * self.is_faulty)
        return super().collate(samples)


class InputStallOnEveryRank(Job):
    workers, culprits, function = 1, [0, 1], "read_shard"

    def collate(self, samples):
        read_shard(0.1 * self.is_faulty)
        return super().collate(samples)


class SlowInputInLightMode(SlowCollate):
    mode = "light"


def build_index(count):
    return [[number] for number in range(count)]


class GarbageCollection(Job):
    culprits, function = [0], "tidy_up"

    def __init__(self, rank, has_fault):
        super().__init__(rank, has_fault)
        self.heap = build_index(1_000_000 * self.is_faulty)

    def before_step(self, step):
        if self.is_faulty and step % 5 == 4:
            tidy_up()


def tidy_up():
    gc.collect()


def rebalance(seconds):
    time.sleep(seconds)


class MovingStraggler(Job):
    ranks, culprits, function = 4, [0, 1, 2, 3], "rebalance"

    def before_step(self, step):
        rebalance(0.08 * (self.is_faulty and random.Random(step).randrange(4) == self.rank))


class LongerSequences(Job):
    culprits, function = [1], "Model.forward"

    def collate(self, samples):
        return torch.ones(len(samples), LENGTH * (40 if self.is_faulty else 1), WIDTH)


def save_checkpoint(state):
    with open("checkpoint.pt", "wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    os.remove("checkpoint.pt")


class Checkpoint(Job):
    ranks, culprits, function = 3, [0], "save_checkpoint"

    def __init__(self, rank, has_fault):
        super().__init__(rank, has_fault)
        self.state = torch.ones(40_000_000 * self.is_faulty)

    def before_step(self, step):
        if step % 5 == 4:
            if self.is_faulty:
                save_checkpoint(self.state)
            dist.barrier()


def log_metrics(logger, size):
    logger.warning("." * size)


class LoggingToFullPipe(Job):
    culprits, function = [0], "log_metrics"

    def __init__(self, rank, has_fault):
        super().__init__(rank, has_fault)
        reader = "while [ $(head -c 100000 | wc -c) != 0 ]; do sleep 0.03; done"
        pipe = subprocess.Popen(reader, shell=True, stdin=subprocess.PIPE, text=True).stdin
        self.logger = logging.Logger("metrics")
        self.logger.addHandler(logging.StreamHandler(pipe))

    def before_step(self, step):
        log_metrics(self.logger, 300_000 if self.is_faulty else 10)


def apply_schedule(batch, phase):
    for _ in range(30):
        batch = batch.sin() * len(phase)
    return batch


class Recompiles(Job):
    culprits, function = [1], "apply_schedule"

    def __init__(self, rank, has_fault):
        super().__init__(rank, has_fault)
        torch._dynamo.reset()
        self.compiled = torch.compile(apply_schedule, backend="aot_eager")

    def compute(self, step, batch):
        phase = f"phase {step // 4 * self.is_faulty}"
        super().compute(step, self.compiled(batch, phase))


class SlowPrefetchThread(Job):
    ranks, culprits, function = 3, [1], "download"

    def batches(self):
        ready = queue.Queue(2)

        def prefetch():
            for _ in range(STEPS):
                download(0.1 * self.is_faulty)
                ready.put(torch.randn(BATCH, LENGTH, WIDTH))

        def heartbeat():
            while True:
                time.sleep(5)

        threading.Thread(target=heartbeat, daemon=True).start()
        threading.Thread(target=prefetch, name="prefetcher").start()
        return (ready.get() for _ in range(STEPS))


def download(seconds):
    time.sleep(seconds)


def query_sensors(seconds):
    subprocess.run(["sleep", str(seconds)], check=True)


class SlowSubprocess(Job):
    ranks, culprits, function = 3, [2], "query_sensors"

    def before_step(self, step):
        if self.is_faulty and step % 2:
            query_sensors(0.15)


def inspect_gradient(seconds, gradient):
    time.sleep(seconds)


class SlowBackwardHook(Job):
    culprits, function = [1], "inspect_gradient"

    def __init__(self, rank, has_fault):
        super().__init__(rank, has_fault)
        hook = functools.partial(inspect_gradient, 0.06 * self.is_faulty)
        self.model.module.layer.linear1.weight.register_hook(hook)


class SlightlySlower(Job):
    """By a fifth. The sleep stands for a GPU's work."""

    ranks, culprits, function = 4, [3], "update_ema"

    def before_step(self, step):
        time.sleep(0.1)
        update_ema(0.025 * self.is_faulty)


def fetch_config(seconds):
    time.sleep(seconds)


class OneLongPause(Job):
    ranks, culprits, function = 4, [3], "fetch_config"

    def before_step(self, step):
        fetch_config(1.5 * (self.is_faulty and step == STEPS // 2))


class WithoutDdp(Job):
    ranks, culprits, function = 3, [1], "tokenize"

    def train(self):
        def listen(lock):
            with lock, lock:  # A wait that is no call looks like running Python.
                pass

        threading.Thread(target=listen, args=[threading.Lock()], daemon=True).start()
        return super().train()

    def compute(self, step, batch):
        tokenize(0.06 * self.is_faulty)
        self.model.module(batch).backward()
        for parameter in list(self.model.parameters())[:3]:
            dist.all_reduce(parameter.grad)


class ThreadThatHoldsTheGil(Job):
    culprits, function = [1], "poll_metrics"

    def train(self):
        def monitor():
            while self.is_faulty and not self.ended.is_set():
                poll_metrics(0.02)

        threading.Thread(target=monitor, name="monitor").start()
        return super().train()


def attend(seconds):
    time.sleep(seconds)


class VariableLengths(Job):
    ranks, culprits, function = 4, [0, 1, 2, 3], "attend"

    def before_step(self, step):
        attend(0.1 + 0.06 * (self.is_faulty and step % 4 == self.rank))


class MostRanksSlow(Job):
    ranks, culprits, function = 4, [1, 2, 3], "rebalance"

    def before_step(self, step):
        rebalance(0.06 * self.is_faulty)


def validate(model):
    with torch.no_grad():
        for _ in range(40):
            model(torch.ones(BATCH, 16 * LENGTH, WIDTH))


class ValidationOnOneRank(Job):
    culprits, function = [0], "validate"

    def before_step(self, step):
        if self.is_faulty and step % 5 == 4:
            validate(self.model.module)


class StragglerBesidePrefetchThread(Job):
    culprits, function = [1], "fetch_config"

    def collate(self, samples):
        read_shard(0.03)
        return super().collate(samples)

    def batches(self):
        ready, loader = queue.Queue(2), super().batches()
        threading.Thread(target=lambda: [ready.put(batch) for batch in loader]).start()
        return (ready.get() for _ in range(STEPS))

    def before_step(self, step):
        attend(0.04)
        fetch_config(0.07 * self.is_faulty)


class HealthyWithPrefetchThread(StragglerBesidePrefetchThread):
    culprits, function = (), None


class HealthyWithOverlap(Job):
    """Rank 1 comes late to the all-reduce, and rank 0 has other work meanwhile."""

    def compute(self, step, batch):
        download(0.05 * self.rank)
        work = dist.all_reduce(torch.ones(1), async_op=True)
        read_shard(0.05 * (1 - self.rank))
        work.wait()
        super().compute(step, batch)


class HealthyWithWorkers(Job):
    workers = 2


class HealthyOnFourRanks(Job):
    ranks = 4


class HealthyWithAccumulation(Job):
    ranks, log_torch = 3, True

    def compute(self, step, batch):
        for number, part in enumerate(batch.chunk(2)):
            with contextlib.nullcontext() if number else self.model.no_sync():
                self.model(part).backward()


class HealthyWithJitter(Job):
    ranks = 4

    def before_step(self, step):
        time.sleep(random.Random(step * 4 + self.rank).uniform(0.05, 0.06))
        dist.all_reduce(torch.ones(1))


class HealthyAfterSlowStart(Job):
    def before_step(self, step):
        fetch_config(1.0 * (self.rank == 1 and step == 0))


class HealthyAndCompiled(Recompiles):
    culprits, function = (), None


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or JOBS:
        run_job(name)
