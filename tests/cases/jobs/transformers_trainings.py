"""Small runs with Transformers' callback. Each training batch is marked with its global step."""

import gc
import os
import signal
import socket

import torch
import transformers
from scenarios import in_fork, is_traced, run_each, succeeded

import distprof
from distprof.integrations.transformers import TraceCallback

torch.set_num_threads(1)
CONFIG = transformers.GPT2Config(
    vocab_size=8, n_positions=4, n_embd=4, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
)
ROWS = [{"input_ids": torch.arange(4), "labels": torch.arange(4)}] * 12


class Trainer(transformers.Trainer):
    on_batch = None

    def training_step(self, *arguments, **keywords):
        if self.on_batch:
            self.on_batch(self.state.global_step)
        with distprof.span("batch", global_step=self.state.global_step):
            return super().training_step(*arguments, **keywords)


def trainer_with(*callbacks, on_batch=None, **settings):
    defaults = {"max_steps": 4, "gradient_accumulation_steps": 2, "save_strategy": "no"}
    arguments = transformers.TrainingArguments(
        "out",
        per_device_train_batch_size=1,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
        **defaults | settings,
    )
    model = transformers.GPT2LMHeadModel(CONFIG)
    trainer = Trainer(
        model, arguments, train_dataset=ROWS, eval_dataset=ROWS[:2], callbacks=list(callbacks)
    )
    trainer.on_batch = on_batch
    return trainer


def accumulation():
    # An epoch's last step has only two batches.
    settings = {"gradient_accumulation_steps": 5, "eval_strategy": "epoch"}
    trainer_with(TraceCallback(), **settings).train()
    return is_traced()


def resumed():
    trainer_with(save_strategy="steps", save_steps=4).train()
    for callback in (TraceCallback(steps="5:7"), TraceCallback(steps="1:3")):
        trainer_with(callback, max_steps=8).train(resume_from_checkpoint="out/checkpoint-4")


def twice():
    trainer = trainer_with(TraceCallback(steps="1:2"))
    trainer.train()
    os.rename("trace.json", "first.json")
    trainer.train()


def failures():
    def fail(step):
        return 1 / (step - 2)

    def interrupt(step):
        if step == 2:
            signal.raise_signal(signal.SIGINT)

    seen = {}
    for stop in (fail, interrupt):
        trainer = trainer_with(on_batch=stop)
        trainer.add_callback(TraceCallback(f"{stop.__name__}.json"))
        try:
            trainer.train()
        except BaseException as error:
            seen[stop.__name__] = type(error).__name__, is_traced()
    return seen


def smaller_batch():
    def run_out_of_memory(step):
        if step == 1 and not failed:
            failed.append(step)
            raise RuntimeError("CUDA out of memory.")

    failed = []
    trainer = trainer_with(
        TraceCallback(), on_batch=run_out_of_memory, auto_find_batch_size=True, max_steps=2
    )
    trainer._train_batch_size = 2
    trainer.train()
    return failed, is_traced()


def ranks():
    def train(rank):
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
        trainer_with(TraceCallback(steps="1:3"), ddp_backend="gloo").train()

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), OMP_NUM_THREADS="1")
    os.environ.update(WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    return [succeeded(pid) for pid in [in_fork(train, rank) for rank in range(2)]]


if __name__ == "__main__":
    transformers.GPT2LMHeadModel(CONFIG)  # Its module is loaded on first use.
    gc.freeze()
    run_each(accumulation, resumed, twice, failures, smaller_batch, ranks)
