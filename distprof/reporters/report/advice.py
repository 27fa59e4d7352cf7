"""One thing to try for each finding."""

from __future__ import annotations

from typing import assert_never

from distprof.analysis.speed.findings import (
    CauseKind,
    Delay,
    Finding,
    Growth,
    HeavyStage,
    IdleDevice,
    Imbalance,
    InFunction,
    OnDevice,
    Recompiles,
    Setting,
    Stall,
    Syncs,
    TinyOperators,
)
from distprof.analysis.speed.latency_figures import Tail
from distprof.analysis.speed.layer_figures import HeavyLayer
from distprof.reporters.report.latencies import advice_on_tail
from distprof.reporters.report.layers import advice_on_layer
from distprof.reporters.report.overheads import ADVICE_ON_UPLOADS, advice_on_overhead

_BY_CAUSE: dict[CauseKind, str] = {
    "data": "Try doing that work once, ahead of training, or giving the DataLoader more workers.",
    "gc": "Try gc.freeze() after set-up, since a collection takes as long as the heap is large.",
    "recompile": "Try passing the value that changes as a tensor, or marking its size as dynamic.",
    "checkpoint": "Try saving less often, or with torch.distributed.checkpoint.async_save.",
    "logging": "Try logging less often, or from a background thread.",
    "compute": "Try doing that work less often, or outside the training loop.",
    "wait": "Try starting what it waits for earlier, or waiting for it outside the training loop.",
    "gil": "Try moving that thread's work to a process.",
    "cores": "Try checking that host's other processes, and the rank's CPU affinity.",
    "communication": "Try checking the links in those steps, and other traffic on them.",
    "unknown": "Try a full trace of a few steps, with --log-torch if it has a GPU.",
}
_ON_GROWTH: dict[CauseKind, str] = {
    "gc": "Try keeping fewer Python objects from step to step: each collection visits them all.",
    "data": "Try checking what is read from then on, and whether a prefetched queue has run dry.",
    "communication": "Try checking the messages' sizes from that step on, and then the links.",
}


def advice_on(finding: Finding) -> str:
    """A line after the first is a command."""
    match evidence := finding.evidence:
        case Delay() | Stall() | Recompiles():
            return _by_cause(finding)
        case Growth(onset):
            usual = f"Try checking what the program or its input changes at step {onset.step}."
            if onset.is_gradual:
                usual = "Try resetting or bounding whatever that code keeps from step to step."
            if _is_model(finding):
                usual = (
                    "Try logging the shapes and passes of a step, and check for a retained graph."
                )
            return _ON_GROWTH.get(finding.cause.kind, usual)
        case HeavyStage():
            return "Try moving layers off that stage."
        case Imbalance():
            return "Try grouping or packing the samples by length."
        case IdleDevice():
            return "Try torch.compile or CUDA graphs there, or larger batches."
        case Setting() | TinyOperators() | Syncs():
            return advice_on_overhead(evidence)
        case HeavyLayer():
            return advice_on_layer(finding, evidence)
        case Tail():
            return advice_on_tail(finding, evidence)
        case _:
            assert_never(evidence)


def _is_model(finding: Finding) -> bool:
    cause = finding.cause
    return (
        isinstance(cause, InFunction | OnDevice) and cause.kind == "compute" and cause.stage.is_pass
    )


def _by_cause(finding: Finding) -> str:
    if (function := finding.cause.function) and "HtoD (Pageable" in function.label:
        return ADVICE_ON_UPLOADS
    if finding.cause.kind == "data" and finding.lacks_cores:
        return (
            "Try doing that work once, ahead of training. The host has no cores for more workers."
        )
    if isinstance(finding.evidence, Delay) and finding.cause.kind != "unknown":
        if isinstance(finding.cause, OnDevice):
            return (
                "Try comparing that GPU's clocks and temperature, and its batches, with its peers'."
            )
        if _is_model(finding):
            return (
                "Try comparing its batches' sizes, its hooks and its host's load with its peers'."
            )
        if finding.cause.kind == "compute":
            return "Try sharing that work among the ranks, or moving it out of the training loop."
    return _BY_CAUSE[finding.cause.kind]
