"""How long each repeated span, request or step takes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Latency:
    name: str
    kind: Literal["step", "span", "handler"]
    count: int
    p50_seconds: float
    p99_seconds: float
    max_seconds: float


@dataclass(frozen=True)
class Tail:
    latency: Latency
