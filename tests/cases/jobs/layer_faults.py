"""Trains one of several models. Some have a layer that takes most of the time, and some do not.

Usage: layer_faults.py MODEL [STEPS]
"""

import sys

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), nn.MultiheadAttention(width, 2)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        x = self.norm(x)
        return x + self.mlp(self.attention(x, x, x, need_weights=False)[0])


class Language(nn.Module):
    def __init__(self, width=32, depth=4, outputs=32, table=64, reentrant=None):
        super().__init__()
        self.embedding = nn.Embedding(table, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))
        self.lm_head = nn.Linear(width, outputs)
        self.reentrant = reentrant

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            is_plain = self.reentrant is None
            x = block(x) if is_plain else checkpoint(block, x, use_reentrant=self.reentrant)
        return functional.cross_entropy(self.lm_head(x).flatten(0, 1), tokens.flatten())


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()),
            *(nn.Conv2d(outputs, outputs, 3, 1, 1), nn.BatchNorm2d(outputs)),
        )
        self.skip = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.body(x) + self.skip(x)).relu()


def resnet():
    sizes = (16, 16, 1), (16, 32, 2), (32, 32, 1), (32, 64, 2)
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 7, 2, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(Residual(*each) for each in sizes),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)),
    )


def mlp():
    sizes = (784, 512), (512, 64), (64, 32)
    layers = ((nn.Linear(i, o), nn.BatchNorm1d(o), nn.ReLU(), nn.Dropout()) for i, o in sizes)
    return nn.Sequential(*(layer for each in layers for layer in each), nn.Linear(32, 10))


def wide_block():
    model = Language()
    model.blocks[2].norm = nn.Sequential(nn.Linear(32, 32), Pairwise(), nn.LayerNorm(32))
    return model


class Pairwise(nn.Module):
    def forward(self, x):
        rows = x.flatten(0, 1).repeat(3, 1)
        return x + (rows[:, None] - rows[None]).abs().mean()


def tokens():
    return torch.randint(32, (16, 16))


# Each has its model and its batch.
HEAVY = {
    "large_head": (lambda: Language(outputs=40_000), tokens),
    "large_table": (lambda: Language(table=1_500_000), tokens),
    "wide_block": (wide_block, tokens),
}
HEALTHY = {
    "linear": (lambda: nn.Linear(512, 512), lambda: torch.randn(256, 512)),
    "mlp": (mlp, lambda: torch.randn(256, 784)),
    "transformer": (lambda: Language(width=128), tokens),
    "resnet": (resnet, lambda: torch.randn(8, 3, 64, 64)),
    "checkpointed": (lambda: Language(width=128, reentrant=False), tokens),
    "reentrant": (lambda: Language(width=128, reentrant=True), tokens),
}


def train(name, steps=8, after_step=lambda: None):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    make_model, make_batch = (HEAVY | HEALTHY)[name]
    model, batch = make_model(), make_batch()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    for _ in range(steps):
        optimizer.zero_grad()
        model(batch).mean().backward()
        optimizer.step()
        after_step()


if __name__ == "__main__":
    train(sys.argv[1], *map(int, sys.argv[2:]))
