"""A finding on the page: its words, and where in the charts and tables its evidence is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from distprof.analysis.profile.job import Job
from distprof.analysis.speed.findings import Finding, OnDevice
from distprof.analysis.speed.latency_figures import Tail
from distprof.analysis.speed.layer_figures import HeavyLayer
from distprof.common import rank_sets
from distprof.model import Function
from distprof.model.process import Process
from distprof.reporters import wording
from distprof.reporters.kernel_names import short_names
from distprof.reporters.page.columns import Table
from distprof.reporters.page.layers import LAYERS, layer_name
from distprof.reporters.page.step_grid import StepGrid
from distprof.reporters.page.tables import KERNELS, LATENCIES, latency_name
from distprof.reporters.report.advice import advice_on
from distprof.reporters.report.findings import about_finding

Content = dict[str, Any]

_MOST_RUNS = 8  # Of step numbers, in a caption.


def name_of(leader: Process) -> str:
    return f"rank {leader.role.rank}" if leader.role.kind == "rank" else leader.name


def culprit_names(finding: Finding) -> list[str]:
    """As name_of() gives them. Processes that are no ranks all have the number 0."""
    names = (f"rank {each.rank}" if each.is_rank else each.name for each in finding.culprits)
    return list(dict.fromkeys(names))


def words_of(finding: Finding) -> Content:
    advice, *commands = advice_on(finding).split("\n")
    function = finding.cause.function
    name = function.label if function else None
    if function and function.category == "kernel":
        name = short_names([function.label])[function.label]
    return {
        "message": about_finding(finding),
        "function": name,
        "advice": advice,
        "commands": [each.strip() for each in commands if each.strip()],
        "lost": wording.duration(finding.lost_ns),  # Rounded as in the message.
        "lostShare": finding.lost_share,
        "lostPercent": wording.percent(finding.lost_share),
    }


def steps_of(finding: Finding, job: Job, grid: StepGrid) -> Content | None:
    if isinstance(finding.evidence, Tail) and not finding.steps:
        return None  # A few slow spans are not in every step.
    if not (columns := grid.columns_of(finding.steps or job.steady_numbers)):
        return None
    names = culprit_names(finding)
    who = wording.ranks(finding.ranks) if finding.culprits[0].is_rank else wording.listed(names)
    when = "every steady step"
    if numbers := sorted(set(finding.steps)):
        runs = rank_sets.as_text(numbers).split(",")
        when = f"step{'s' * (len(numbers) > 1)} {', '.join(runs)}"
        if len(runs) > _MOST_RUNS:
            when = f"{len(numbers):,} steps from {numbers[0]} to {numbers[-1]}"
    return {"rows": grid.rows_of(names), "columns": columns, "text": f"{who}, in {when}"}


def calls_of(finding: Finding, graphs: Sequence[Content]) -> Content | None:
    places = {graph["name"]: place for place, graph in enumerate(graphs)}
    if not (who := next((name for name in culprit_names(finding) if name in places), None)):
        return None
    function = _on_host(finding)
    if not function and isinstance(finding.evidence, HeavyLayer):
        return None  # The flame graph knows a layer only by its class, and the table says more.
    return {
        "graph": places[who],
        "function": function.label if function else None,
        "text": f"{function.label}, in {who}" if function else f"no one function of {who}",
    }


def _on_host(finding: Finding) -> Function | None:
    """A kernel is in no flame graph, but the function that launched it is."""
    cause = finding.cause
    return cause.launcher if isinstance(cause, OnDevice) else cause.function


def row_of(finding: Finding, shown: Sequence[Table]) -> Content | None:
    match finding.evidence, finding.cause:
        case HeavyLayer(layer), _:
            title, label, name = LAYERS, "Show layer", layer_name(layer)
        case Tail(latency), _:
            title, label, name = LATENCIES, "Show percentiles", latency_name(latency)
        case _, OnDevice(kernel=Function() as kernel):
            title, label, name = KERNELS, "Show kernel", kernel.label
        case _:
            return None
    for table in (each for each in shown if each["title"] == title):
        for index, (row, details) in enumerate(zip(table["rows"], table["details"], strict=True)):
            if name in (row[-1], *details):  # A kernel's full name is among its details.
                return {"table": title, "index": index, "label": label, "text": row[-1]}
    return None
