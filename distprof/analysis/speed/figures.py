"""The rows of a report's tables."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class StepParts(NamedTuple):
    """Seconds of a step, by what held it up."""

    data: float
    forward: float
    backward: float
    optimizer: float
    communication: float
    other: float


class RankStep(NamedTuple):
    rank: int
    seconds: float
    parts: StepParts


@dataclass(frozen=True)
class Step:
    number: int
    seconds: float  # The median of the ranks'.
    parts: StepParts  # Their mean.
    is_warm_up: bool
    ranks: tuple[RankStep, ...]  # Empty if the job has too many.


class Times(NamedTuple):
    calls: int
    total_seconds: float
    self_seconds: float
    idle_seconds: float  # The part of self time that was a wait.

    @property
    def busy_seconds(self) -> float:
        return self.self_seconds - self.idle_seconds


class Total(NamedTuple):
    """Of a function, operator or kernel, over all processes and threads."""

    name: str
    whole: Times
    steady: Times

    def times(self, is_steady: bool) -> Times:
        return self.steady if is_steady else self.whole


class OwnTime(NamedTuple):
    """Of one of the program's functions, with its libraries', on the rank where it is longest."""

    name: str
    seconds: float
    steady_seconds: float
    rank: int  # Or -1.


@dataclass(frozen=True)
class CollectiveTotal:
    """Of one operation in one group, for an average rank."""

    operation: str
    group: str  # Empty if the trace does not name it.
    calls: int
    size_bytes: int
    total_seconds: float
    steady_total_seconds: float
    wait_seconds: float | None
    transfer_seconds: float | None
    bytes_per_second: float | None


@dataclass(frozen=True)
class GpuGap:
    start_seconds: float
    seconds: float
    function: str | None


@dataclass(frozen=True)
class GpuTime:
    rank: int
    kernels: int
    idle_percent: float
    compute_percent: float
    other_percent: float
    overlap_percent: float | None  # Of communication, with compute.
    exposed_communication_seconds: float
    longest_gaps: tuple[GpuGap, ...]


class ReplayedStep(NamedTuple):
    """A mean steady step."""

    measured_seconds: float
    replayed_seconds: float  # With the measured lengths.
    untraced_seconds: float  # Without the tracer's own time.
    balanced_seconds: float

    @property
    def slowdown(self) -> float:
        return self.untraced_seconds / self.balanced_seconds if self.balanced_seconds > 0 else 1.0


class PipelineStage(NamedTuple):
    ranks: tuple[int, ...]
    busy_seconds: float  # In a step.
    bubble_share: float


class Pipeline(NamedTuple):
    stages: tuple[PipelineStage, ...]
    schedule_bubble_share: float  # With equal stages and instant transfers.
