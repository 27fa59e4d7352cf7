"""The programs that are timed inside one process."""

import argparse
import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass

from fib import fib


@dataclass(frozen=True)
class Workload:
    name: str
    run: Callable[[], object]


def workloads():
    tree = ast.parse(inspect.getsource(argparse))
    return [Workload("fib", lambda: fib(25)), Workload("unparse", lambda: ast.unparse(tree))]


def make_train_step():
    """`train`: small operators, so that Python's share of the step is as large as it gets."""
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(32, 4, 128, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(2, 16, 32)

    def step():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step
