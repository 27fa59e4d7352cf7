"""A report's first sentence, and its notes."""

from __future__ import annotations

from typing import assert_never

from distprof.analysis.speed.bound import Bound, BoundBy
from distprof.analysis.speed.diagnosis import Diagnosis
from distprof.analysis.speed.notes import (
    CoreWait,
    EndsWaiting,
    HiddenDelays,
    MissingRanks,
    Note,
    SkewedClocks,
    UnmatchedCollectives,
    UnseenWaits,
    UnsoundReplay,
)
from distprof.reporters import wording
from distprof.reporters.report.phrases import about_cause, place_of, subject_of

_VERDICTS: dict[BoundBy, str] = {
    "compute": "The job is bound by compute",
    "host": "The job is bound by the host",
    "input": "The job is bound by its input",
    "communication": "The job is bound by communication",
    "waiting": "The job is bound by ranks waiting for each other",
    "unknown": "The job is bound by collectives, but this input cannot tell a slow network from "
    "a late rank",
}
# A call that sleeps or reads a file looks like one that computes, unless a GPU shows the work.
_BOUND_BY_CODE = "The job is bound by the program's code"
_BOUND_IN_GRAPHS = (
    "The job is bound by its GPUs, but without --log-torch their work cannot be told from waits "
    "for each other in CUDA graphs"
)
_LEAST_SHARE_NAMED = 0.005


def about_bound(bound: Bound) -> str:
    if not bound.parts:
        return "What bounds the job is not known, since the input covers no steady time."
    place = bound.place
    where = f", most of all {place_of(place)}" if place and place.function else ""
    whole = "A step takes" if bound.is_per_step else "The steady time is"
    total, own = sum(bound.parts), bound.parts.tracer
    parts = [
        f"{_time(seconds)} {name} ({wording.percent(seconds / (total - own))})"
        for name, seconds in _named_parts(bound)
        if seconds >= _LEAST_SHARE_NAMED * (total - own) > 0
    ]
    rest = (
        f", {_time(own)} of it distprof's own. The rest"
        if own >= _LEAST_SHARE_NAMED * total
        else ""
    )
    return f"{_verdict(bound)}{where}. {whole} {_time(total)}{rest}: {wording.listed(parts)}."


def _verdict(bound: Bound) -> str:
    if bound.may_wait_in_graphs:
        return _BOUND_IN_GRAPHS
    is_code = bound.by == "compute" and bound.devices == "none"
    return _BOUND_BY_CODE if is_code else _VERDICTS[bound.by]


def _time(seconds: float) -> str:
    return wording.duration(seconds * 1e9)


def _named_parts(bound: Bound) -> list[tuple[str, float]]:
    """Longest first."""
    names = {
        "compute": "in the program's code",
        "input": "loading data",
        "host": "in pauses, as for collections, imports, logging or locks",
        "communication": "in transfers",
        "waiting": "waiting for other ranks",
        "unsplit": "in collectives",
        "idle": "waiting for requests",
    }
    if bound.devices != "none":
        names["compute"] = "computing on the GPU"
        names["input"] = "with the GPU waiting for data"
        names["host"] = "with the GPU idle for the host"
    if bound.devices == "queues":  # A GPU that keeps up with its host may still do some work.
        names["compute"] = "with work queued on the GPU"
        names["input"], names["host"] = "loading data", "on the host"
    parts = ((name, getattr(bound.parts, key)) for key, name in names.items())
    return sorted(parts, key=lambda part: -part[1])


def about_no_findings(diagnosis: Diagnosis) -> str:
    if any(isinstance(note, UnsoundReplay) for note in diagnosis.notes):
        return "No findings."
    if any(isinstance(note, HiddenDelays) for note in diagnosis.notes):
        return "No findings: no one fix gains much."
    more = " For the model's time by layer, trace it with --log-torch." * diagnosis.lacks_layers
    return f"No findings: no one rank or function stands out.{more}"


def about_note(note: Note) -> str:
    match note:
        case CoreWait(share):
            return (
                f"Training waited for a free CPU core for {wording.percent(share)} of the time, "
                "which lengthens every function here. The host has more threads, workers or other "
                "programs than cores."
            )
        case HiddenDelays(delays, after_ns, is_per_step):
            each = " ".join(f"{subject_of(d)} {about_cause(d.cause, 'longer')}." for d in delays)
            return (
                f"Some delays gain nothing when fixed alone, since another hides them. {each} "
                f"With all of them gone, {'a step' if is_per_step else 'the run'} would take "
                f"{wording.duration(after_ns)}."
            )
        case MissingRanks(present, world_size):
            return (
                f"This is {present} of the job's {world_size} ranks. A late rank may be among the "
                "others, so time in collectives may be a wait for it, and a fix may gain less."
            )
        case UnmatchedCollectives(share):
            return (
                f"{wording.percent(share)} of the time is in collectives or messages that could "
                "not be matched between ranks. Who was late for them is not known, and a fix may "
                "gain more or less than is said here."
            )
        case UnseenWaits(ranks):
            return (
                f"On {wording.ranks(ranks)}, long stretches with no work recorded in them hold "
                "nobody up. The replay takes them for waits for other ranks."
            )
        case EndsWaiting(length_ns):
            return (
                f"The input ends in a collective that had lasted {wording.duration(length_ns)}, "
                "which is in none of these figures. `distprof status` says why."
            )
        case SkewedClocks():
            return "The ranks' clocks disagree, so the replay lined them up by their collectives."
        case UnsoundReplay(error):
            return (
                f"Replayed, the steps are {abs(error):.0%} off their measured length, so no rank "
                "is blamed. Check that the files are all of one run."
            )
        case _:
            assert_never(note)
