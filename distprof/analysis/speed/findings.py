"""One thing that cost the job time.

A new kind of evidence or cause is a class in one of the unions here. mypy then asks for its
sentence in reporters/report/findings.py.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from distprof.analysis.profile.classify import Stage, State
from distprof.analysis.speed.latency_figures import Tail
from distprof.analysis.speed.layer_figures import HeavyLayer
from distprof.model import Function
from distprof.model.process import Process

FindingKind = Literal[
    "straggler",
    "stall",
    "data",
    "gc",
    "recompile",
    "checkpoint",
    "logging",
    "cores",
    "pipeline",
    "imbalance",
    "host",
    "growth",
    "tail",
    "setting",
    "layer",
]
CauseKind = Literal[
    "data",
    "gc",
    "recompile",
    "checkpoint",
    "logging",
    "compute",
    "wait",
    "gil",
    "cores",
    "communication",
    "unknown",
]


@dataclass(frozen=True)
class InFunction:
    """The time passed on the training thread itself."""

    kind: CauseKind
    function: Function | None  # The innermost of the program's own.
    state: State
    stage: Stage = Stage.OTHER
    callee: Function | None = None  # A library's, where it says more.


class Helper(NamedTuple):
    kind: Literal["thread", "child", "loader worker"]
    name: str
    loader_worker: int | None = None  # As in the model: -1 if its number is unknown.


@dataclass(frozen=True)
class WaitForHelpers:
    kind: CauseKind
    function: Function  # Where the helpers were.
    helpers: tuple[Helper, ...]


@dataclass(frozen=True)
class GilContention:
    kind: ClassVar[CauseKind] = "gil"
    function: Function
    thread_name: str


@dataclass(frozen=True)
class CoreShortage:
    kind: ClassVar[CauseKind] = "cores"
    function: ClassVar[None] = None


@dataclass(frozen=True)
class OnDevice:
    """The time passed on its GPU."""

    kind: CauseKind  # Unknown without kernels or stamps.
    stage: Stage
    launcher: Function | None = None
    kernel: Function | None = None  # If one that its peers hardly run took most of it.

    @property
    def function(self) -> Function | None:
        return self.kernel or self.launcher


@dataclass(frozen=True)
class SlowTransfers:
    kind: ClassVar[CauseKind] = "communication"
    function: ClassVar[None] = None
    operation: str


@dataclass(frozen=True)
class NoCallsRecorded:
    kind: ClassVar[CauseKind] = "unknown"
    function: ClassVar[None] = None


Cause = (
    InFunction
    | WaitForHelpers
    | GilContention
    | CoreShortage
    | OnDevice
    | SlowTransfers
    | NoCallsRecorded
)

# What is known of all ranks, where the finding is not about particular ones.
Extent = Literal["every rank", "most ranks"]


class Onset(NamedTuple):
    """Of a rise that has lasted."""

    step: int
    is_gradual: bool


@dataclass(frozen=True)
class Delay:
    """The culprits kept other ranks waiting."""

    count: int  # Of steps, or of collectives if the job has no steps. 0 if it has neither.
    steady_steps: int | None
    is_in_turn: bool = False
    onset: Onset | None = None


@dataclass(frozen=True)
class Stall:
    """The culprits lost the time alike, or the job has no others."""

    steady_steps: int
    extent: Extent | None


@dataclass(frozen=True)
class Recompiles:
    function: Function
    count: int
    last_reason: str
    total_ns: float
    warm_up_ns: float  # Of that time.


@dataclass(frozen=True)
class HeavyStage:
    """The culprits are one stage of a pipeline, and have more work than the others."""

    stage: int
    stage_count: int
    busy_ns: float  # In a step.
    others_busy_ns: float
    can_move: bool  # Whether sharing it out would help. If not, the cost is that of all of it.
    step_without_ns: float  # If its surplus were gone, rather than shared out.
    step_with_even_batches_ns: float | None  # If that gains much more.


@dataclass(frozen=True)
class Imbalance:
    """Which rank has the most work changes from step to step."""

    least_ns: float  # The model's time in a step: the 10th and 90th percentiles.
    most_ns: float
    is_of_batches: bool  # Whether forward and backward vary together.


Places = tuple[tuple[InFunction, float], ...]  # Each with its share of the time, longest first.


@dataclass(frozen=True)
class IdleDevice:
    """The GPU had nothing to run while the host worked."""

    functions: Places
    operators: Places


@dataclass(frozen=True)
class Growth:
    """The culprits' steps have become longer alike."""

    onset: Onset
    extent: Extent | None
    steps_ns: tuple[float, float]  # At first and at the end.
    # Likewise, in the steps that have it. None if the rise is spread over several kinds of work.
    causes_ns: tuple[float, float] | None


SettingName = Literal[
    "anomaly_mode",
    "persistent_workers",
    "num_workers",
    "threads",
    "find_unused_parameters",
    "no_sync",
    "graph_breaks",
]


@dataclass(frozen=True)
class Setting:
    name: SettingName
    amount: float  # Of whatever its rule counts.
    extent: Extent | None = None


@dataclass(frozen=True)
class TinyOperators:
    count: int  # In a step.
    each_ns: float  # With the Python around it.
    commonest: str
    extent: Extent | None = None


@dataclass(frozen=True)
class Syncs:
    """The host waits for its GPU. The cause is where that costs most."""

    count: float  # In a step.
    costliest_count: float
    call: str | None
    is_upload: bool  # Whether that is a copy from memory which is not pinned.
    extent: Extent | None = None


Overhead = Setting | TinyOperators | Syncs
Evidence = (
    Delay
    | Stall
    | Recompiles
    | HeavyStage
    | Imbalance
    | IdleDevice
    | HeavyLayer
    | Tail
    | Growth
    | Overhead
)


class Culprit(NamedTuple):
    """A process, without holding on to the input."""

    name: str
    rank: int  # 0 in a job without ranks.
    is_rank: bool


def culprits_of(processes: Iterable[Process]) -> tuple[Culprit, ...]:
    return tuple(Culprit(s.name, max(s.role.rank, 0), s.role.kind == "rank") for s in processes)


@dataclass(frozen=True)
class Finding:
    kind: FindingKind
    culprits: tuple[Culprit, ...]  # The costliest first.
    cause: Cause
    evidence: Evidence
    lost_ns: float  # What the replay gains when this alone is put right.
    steady_ns: float  # What the loss is a share of: the replayed steps, without the tracer's time.
    steps: tuple[int, ...]
    step_count: int  # Of those replayed. 0 if the job has no steps.
    lacks_cores: bool = False  # Then more threads or workers are no remedy.

    @property
    def lost_share(self) -> float:
        return self.lost_ns / max(self.steady_ns, 1)

    @property
    def step_after_ns(self) -> float | None:
        return (self.steady_ns - self.lost_ns) / self.step_count if self.step_count else None

    @property
    def ranks(self) -> list[int]:
        return sorted({each.rank for each in self.culprits})
