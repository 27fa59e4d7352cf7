"""Time by nn.Module path."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Layer:
    """In a mean steady step of a rank that has it, with the layers inside it."""

    name: str
    class_name: str
    forward_seconds: float
    backward_seconds: float | None  # None where the input cannot tell.
    self_seconds: float  # Of both, without the layers inside it.
    shapes: tuple[tuple[str, float], ...] = ()  # An operator with its shapes, and its seconds.


@dataclass(frozen=True)
class HeavyLayer:
    layer: Layer
