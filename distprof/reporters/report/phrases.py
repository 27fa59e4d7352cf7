"""What the sentences of findings are made of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import assert_never

from distprof.analysis.profile.classify import Stage, State
from distprof.analysis.speed.findings import (
    Cause,
    CoreShortage,
    Extent,
    Finding,
    GilContention,
    Helper,
    InFunction,
    NoCallsRecorded,
    OnDevice,
    SlowTransfers,
    WaitForHelpers,
)
from distprof.common import rank_sets
from distprof.model import Function
from distprof.reporters import wording
from distprof.reporters.kernel_names import short_names

_STATES = {
    State.LOADER_WAIT: "was waiting for its DataLoader",
    State.WAITING: "was waiting",
    State.GC: "was collecting garbage",
    State.IMPORT: "was importing modules",
    State.COMPILE: "was compiling",
    State.CHECKPOINT: "was saving a checkpoint",
    State.LOGGING: "was logging",
}
_STAGES = {
    Stage.DATA: ", loading data",
    Stage.BACKWARD: ", in backward",
    Stage.OPTIMIZER: ", in the optimizer",
}
_EXTENTS: dict[Extent, str] = {"every rank": "Every rank", "most ranks": "Most ranks"}


def cost_of(finding: Finding) -> str:
    return f"{wording.duration(finding.lost_ns)} ({wording.percent(finding.lost_share)})"


def step_after(finding: Finding, condition: str) -> str:
    if finding.step_after_ns is None:
        return ""
    before, after = wording.apart(finding.steady_ns / finding.step_count, finding.step_after_ns)
    return f" {condition}, a step would take {after}, not {before}."


def _name_of(function: Function) -> str:
    label = function.label
    return short_names([label])[label] if function.category == "kernel" else label


def place_of(cause: Cause) -> str:
    if not cause.function:
        return "outside the program's functions"
    callee = cause.callee if isinstance(cause, InFunction) else None
    inner = f" -> {callee.label}" if callee and callee != cause.function else ""
    return f"in {_name_of(cause.function)}{inner}"


def about_cause(cause: Cause, time: str = "that time") -> str:
    """What follows "It" or "Each"."""
    match cause:
        case InFunction(_, _, state, stage):
            if state in _STATES:
                return f"{_STATES[state]} {place_of(cause)}"
            if stage == Stage.DATA and not cause.function:
                return f"spent {time} loading data"
            return f"spent {time} {place_of(cause)}{_STAGES.get(stage, '')}"
        case WaitForHelpers(_, function, helpers):
            return f"was waiting for {_names(helpers)}, which spent that time in {function.label}"
        case GilContention(function, thread_name):
            return (
                f"was competing for the GIL with its thread {thread_name}, "
                f"which kept running {function.label}"
            )
        case CoreShortage():
            return "was ready to run, but other threads had its CPU cores"
        case OnDevice("unknown"):
            return "had work queued, so its GPU was behind"
        case OnDevice(_, stage, launcher, kernel):
            where = f", in the kernel {_name_of(kernel)}" if kernel else _STAGES.get(stage, "")
            return f"spent {time} on its GPU{where}" + (
                f", from {launcher.label}" if launcher else ""
            )
        case SlowTransfers(operation):
            return f"was in transfers of {operation}, which took far longer than in other steps"
        case NoCallsRecorded():
            return "has no calls here that could say why, so trace or capture it in full"
        case _:
            assert_never(cause)


def subject_of(finding: Finding, extent: Extent | None = None) -> str:
    if extent:
        return _EXTENTS[extent]
    first = finding.culprits[0]
    return wording.ranks(finding.ranks).capitalize() if first.is_rank else first.name


def _names(helpers: Sequence[Helper]) -> str:
    names = [h.name if h.kind == "loader worker" else f"its {h.kind} {h.name}" for h in helpers]
    numbers = [h.loader_worker for h in helpers if h.loader_worker is not None]
    if len(numbers) == len(helpers) > 1 and min(numbers) >= 0:
        return f"DataLoader workers {rank_sets.as_text(sorted(numbers))}"
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"
