"""How long each repeated span, request or step takes."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

# What is counted. A coroutine or generator has turns, and a loop around a model has passes.
Unit = Literal["step", "span", "call", "turn", "pass"]
# How the slowest differ: only they ran a function, or they ran it more often, or for longer.
Difference = Literal["only", "more often", "longer"]


@dataclass(frozen=True)
class Latency:
    name: str
    kind: Literal["step", "span", "handler"]
    count: int
    p50_seconds: float
    p99_seconds: float
    max_seconds: float
    unit: Unit = "call"


class Example(NamedTuple):
    """Where one of the slow ones is."""

    inputs: tuple[Path, ...]
    start_ns: int  # From the start of those.
    stop_ns: int
    step: int | None = None  # If an export can choose it by that.


@dataclass(frozen=True)
class Tail:
    latency: Latency
    slow_count: int  # Of those that the cause explains.
    slow_ns: float  # Their median length.
    cause_ns: float  # The median of what it added to each.
    difference: Difference
    calls: tuple[float, float]  # Of the function, in a slow one and in a usual one.
    example: Example
    is_replayed: bool  # Otherwise the cost is a sum, and its share one of the time in them all.
