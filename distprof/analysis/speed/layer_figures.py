"""Time by nn.Module path."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Layer:
    """In a mean steady step of a rank that has it, with the layers inside it.

    In a job without steps, it is of all the steady time.
    """

    name: str
    class_name: str
    forward_seconds: float
    backward_seconds: float | None  # None where the input cannot tell.
    self_seconds: float  # Of both, without the layers inside it.
    # These two divide its self time, costliest first. An operator has its backward's time too.
    shapes: tuple[tuple[str, float], ...] = ()  # An operator with its shapes, and its seconds.
    operators: tuple[tuple[str, float], ...] = ()
    calls: float = 0  # Without those that backward repeats.
    parent: str | None = None  # The layer that most often calls it.
    is_on_gpu: bool = False  # Then the times are of the kernels and copies that it launched.

    @property
    def seconds(self) -> float:
        return self.forward_seconds + (self.backward_seconds or 0)

    @property
    def main_operator(self) -> str | None:
        """If one takes most of its self time."""
        return next((name for name, time in self.operators if 2 * time >= self.self_seconds), None)


@dataclass(frozen=True)
class HeavyLayer:
    """By its self time, one layer takes most of the model's time."""

    layer: Layer
    model_seconds: float
    next_seconds: float  # The self time of the costliest of the others.
    other_count: int
    is_leaf: bool  # Whether no layer is inside it.
    is_output: bool  # Whether it is a linear layer that ends the model.
    loss: Layer | None = None  # Where the loss on that output is, if that is costly too.

    @property
    def seconds(self) -> float:
        return self.layer.self_seconds + (self.loss.self_seconds if self.loss else 0)
