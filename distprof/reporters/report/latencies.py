"""Percentiles, and what is said of a tail."""

from __future__ import annotations

import math
import shlex

from distprof.analysis.speed.findings import Finding, InFunction
from distprof.analysis.speed.latency_figures import Example, Latency, Tail
from distprof.analysis.speed.report import Report
from distprof.model import Function
from distprof.reporters import tables, wording
from distprof.reporters.export_summary import shown_path
from distprof.reporters.report.phrases import cost_of, step_after

_ROWS = 10
_PLURALS = {
    "step": "steps",
    "span": "spans of {}",
    "call": "calls of {}",
    "turn": "turns of {}",
    "pass": "passes of the {}",
}
_ADVICE_BY_CAUSE = {
    "gc": "Try gc.freeze() once the model is loaded, so that a collection has less to look at.",
    "checkpoint": "Try saving in a background thread, as torch.distributed.checkpoint.async_save "
    "does.",
    "logging": "Try handing the records to another thread, as logging.handlers.QueueHandler does.",
}
_ADVICE_BY_DIFFERENCE = {
    "only": "Try running {} ahead of time or in a background thread, off the path of the rest.",
    "more often": "Try a limit on how often each runs {}, or doing that work in one batch.",
    "longer": "Try a cache in front of {}, or a limit on its time or its input.",
}


def about_tail(finding: Finding, evidence: Tail) -> str:
    latency = evidence.latency
    what = _PLURALS[latency.unit].format(latency.name)
    where = f" on {wording.ranks(finding.ranks)}" if finding.culprits[0].is_rank else ""
    cost = cost_of(finding)
    if not evidence.is_replayed:
        share = wording.percent(finding.lost_share)
        cost = f"{wording.duration(finding.lost_ns)}, {share} of the time in all of them"
    return (
        f"{evidence.slow_count:,} of {latency.count:,} {what} took about "
        f"{wording.duration(evidence.slow_ns)}, where the median is {_time(latency.p50_seconds)}. "
        f"{_difference(finding, evidence, where)} That cost {cost}."
        f"{step_after(finding, 'Without it')}"
    )


def advice_on_tail(finding: Finding, evidence: Tail) -> str:
    """The command has a line of its own, so that it can be copied."""
    advice = _ADVICE_BY_CAUSE.get(finding.cause.kind) or _ADVICE_BY_DIFFERENCE[
        evidence.difference
    ].format(_short_name(finding))
    return f"{advice} To see one of them:\n{export_command_of(evidence.example)}"


def export_command_of(example: Example) -> str:
    paths = [shown_path(each) for each in example.inputs]
    paths = [f"./{each}" if each.startswith("-") else each for each in paths]
    choice = ["--steps", str(example.step)]
    if example.step is None:
        start, stop = example.start_ns // 10**5, math.ceil(example.stop_ns / 10**5)
        choice = ["--between", f"{start / 10**4:.4f}:{stop / 10**4:.4f}"]
    is_taken = any(each.name == "slow-one.json" for each in example.inputs)
    output = "slow-one-2.json" if is_taken else "slow-one.json"
    return shlex.join(["distprof", "export", *paths, *choice, "-o", output])


def tail_keys(finding: Finding, evidence: Tail) -> dict[str, object]:
    return {
        "latency": _latency_json(evidence.latency),
        "slow_count": evidence.slow_count,
        "slow_seconds": evidence.slow_ns / 1e9,
        "difference": evidence.difference,
        "command": export_command_of(evidence.example),
    }


def latencies_json(report: Report) -> list[dict[str, object]]:
    return [_latency_json(each) for each in report.diagnosis.latencies]


def latencies_sections(report: Report) -> list[tuple[str, list[str]]]:
    rows = (
        [
            f"{each.count:,}",
            *map(_time, (each.p50_seconds, each.p99_seconds, each.max_seconds)),
            each.name + {"turn": ", each turn", "span": " (span)"}.get(each.unit, ""),
        ]
        for each in report.diagnosis.latencies[:_ROWS]
    )
    return [("Latencies", tables.lines_of(["count", "p50", "p99", "max", ""], rows))]


def _latency_json(latency: Latency) -> dict[str, object]:
    return {
        "name": latency.name,
        "kind": latency.kind,
        "unit": latency.unit,
        "count": latency.count,
        "p50_seconds": latency.p50_seconds,
        "p99_seconds": latency.p99_seconds,
        "max_seconds": latency.max_seconds,
    }


def _difference(finding: Finding, evidence: Tail, where: str) -> str:
    spent = f"Each spent {wording.duration(evidence.cause_ns)}"
    place = f"in {_label(finding)}{where}"
    if finding.cause.kind == "gc":
        return f"{spent} collecting garbage, {place}."
    if evidence.difference == "only":
        verb = "hardly ever" if evidence.calls[1] else "never"
        return f"{spent} {place}, which the usual ones {verb} call."
    if evidence.difference == "longer":
        return f"{spent} more {place}, which is quick in the usual ones."
    slow, usual = (max(round(each), 1) for each in evidence.calls)
    return f"{spent} more {place}, in {slow:,} calls where the usual ones make {usual:,}."


def _label(finding: Finding) -> str:
    return " -> ".join(each.label for each in _functions(finding))


def _short_name(finding: Finding) -> str:
    *callers, function = (each.qualified_name for each in _functions(finding))
    return f"{callers[0]}'s call of {function}" if callers else function


def _functions(finding: Finding) -> list[Function]:
    cause = finding.cause
    callee = cause.callee if isinstance(cause, InFunction) else None
    return [each for each in (cause.function, callee) if each]


def _time(seconds: float) -> str:
    return wording.duration(seconds * 1e9)
