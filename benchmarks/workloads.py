"""The programs that are timed inside one process.

A run makes under 600,000 calls, so that two fit in VizTracer's ring.
"""

import argparse
import ast
import importlib.resources
import inspect
import runpy

from fib import fib

_PYPERFORMANCE = {
    "richards": lambda names: names["Richards"]().run(1),
    "deltablue": lambda names: names["delta_blue"](300),
    "raytrace": lambda names: names["bench_raytrace"](1, 30, 30, None),
    "hexiom": lambda names: names["main"](3, 25),
    "deepcopy": lambda names: names["benchmark"](40),
    "nqueens": lambda names: names["bench_n_queens"](7),
}


def python_workloads():
    tree = ast.parse(inspect.getsource(argparse))
    return {"fib": lambda: fib(25), "unparse": lambda: ast.unparse(tree)}


def pyperformance_workloads():
    """Its own code, unchanged, at sizes that take some tens of milliseconds."""
    folder = importlib.resources.files("pyperformance") / "data-files/benchmarks"

    def load(name, run):
        names = runpy.run_path(str(folder / f"bm_{name}/run_benchmark.py"))
        return lambda: run(names)

    return {name: load(name, run) for name, run in _PYPERFORMANCE.items()}


def _torch():
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    return torch


def _step_of(model, loss_of):
    optimizer = _torch().optim.AdamW(model.parameters())

    def step():
        optimizer.zero_grad()
        loss_of().backward()
        optimizer.step()

    return step


def make_train_step(wrap=lambda model: model):
    """`train`: small operators, so that Python's share of the step is as large as it gets."""
    torch = _torch()
    layer = torch.nn.TransformerEncoderLayer(32, 4, 128, batch_first=True)
    model, batch = wrap(torch.nn.TransformerEncoder(layer, 4)), torch.randn(2, 16, 32)
    return _step_of(model, lambda: model(batch).square().mean())


def make_ddp_step():
    """`train` on each rank of a job on gloo."""
    torch = _torch()
    torch.distributed.init_process_group("gloo")
    return make_train_step(torch.nn.parallel.DistributedDataParallel)


def make_gpt2_step():
    """Hugging Face's GPT-2 with all 12 layers, narrowed so that a step is short on a CPU."""
    torch = _torch()
    from transformers import GPT2Config, GPT2LMHeadModel

    ends = {"bos_token_id": 0, "eos_token_id": 0}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=1024, n_embd=96, n_positions=64, **ends)).train()
    tokens = torch.randint(1024, (2, 32))
    return _step_of(model, lambda: model(tokens, labels=tokens).loss)
