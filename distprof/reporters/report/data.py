"""The layout of `report --json`. docs/reference.md describes it."""

from __future__ import annotations

from distprof.analysis.speed.bound import Bound
from distprof.analysis.speed.figures import (
    CollectiveTotal,
    GpuTime,
    Pipeline,
    Step,
    StepParts,
    Total,
)
from distprof.analysis.speed.findings import Delay, Finding, Growth, HeavyStage, Onset, Setting
from distprof.analysis.speed.latency_figures import Tail
from distprof.analysis.speed.layer_figures import HeavyLayer
from distprof.analysis.speed.report import Report
from distprof.reporters.report.advice import advice_on
from distprof.reporters.report.findings import about_finding
from distprof.reporters.report.latencies import latencies_json, tail_keys
from distprof.reporters.report.layers import layer_keys, layers_json
from distprof.reporters.report.memory import finding_json, usage_json
from distprof.reporters.report.overview import about_bound, about_note

_PART_KEYS = [f"{part}_seconds" for part in StepParts._fields]


def report_json(report: Report) -> dict[str, object]:
    diagnosis = report.diagnosis
    step = diagnosis.step
    return {
        "bound": _bound(diagnosis.bound),
        "replay": step and {**step._asdict(), "slowdown": step.slowdown},
        "pipeline": diagnosis.pipeline and _pipeline(diagnosis.pipeline),
        "notes": [about_note(each) for each in diagnosis.notes],
        "findings": [
            *map(speed_finding_json, report.findings),
            *map(finding_json, report.memory.findings),
        ],
        "ranks": report.rank_count,
        "world_size": report.world_size,
        "seconds": report.seconds,
        "steady_steps": report.steady_steps,
        "steady_seconds": report.steady_seconds,
        "steady_core_wait_seconds": report.steady_core_wait_seconds,
        "steady_operator_steps": report.operator_steps,
        "steady_kernel_steps": report.kernel_steps,
        "steps": [_step(each) for each in report.steps],
        "latencies": latencies_json(report),
        "modules": layers_json(report),
        "functions": [_total(each) for each in report.functions],
        "own_functions": [
            {"name": each.name, "seconds": each.seconds, "steady_seconds": each.steady_seconds}
            for each in report.own_functions
        ],
        "collectives": [_collective(each) for each in report.collectives],
        "operators": [_total(each) for each in report.operators],
        "kernels": [_total(each) for each in report.kernels],
        "gpu": [_gpu(each) for each in report.gpus],
        "memory": [usage_json(each) for each in report.memory.processes],
    }


def _bound(bound: Bound) -> dict[str, object]:
    parts = bound.parts and {
        f"{key}_seconds": value for key, value in bound.parts._asdict().items()
    }
    return {"by": bound.by, "message": about_bound(bound), "parts": parts}


def _pipeline(pipeline: Pipeline) -> dict[str, object]:
    return {
        "stages": [{**each._asdict(), "ranks": list(each.ranks)} for each in pipeline.stages],
        "schedule_bubble_share": pipeline.schedule_bubble_share,
    }


def speed_finding_json(finding: Finding) -> dict[str, object]:
    function, after_ns = finding.cause.function, finding.step_after_ns
    return {
        "kind": finding.kind,
        "cause": finding.cause.kind,
        "rank": finding.culprits[0].rank,
        "ranks": finding.ranks,
        "function": function.label if function else None,
        "lost_seconds": finding.lost_ns / 1e9,
        "lost_share": finding.lost_share,
        "step_after_seconds": None if after_ns is None else after_ns / 1e9,
        "steps": list(finding.steps),
        "message": about_finding(finding),
        "advice": advice_on(finding),
        **_keys_of_kind(finding),
    }


def _keys_of_kind(finding: Finding) -> dict[str, object]:
    match finding.evidence:
        case HeavyStage() as stage if finding.step_count:
            return {"step_without_surplus_seconds": stage.step_without_ns / 1e9}
        case Growth(onset) | Delay(onset=Onset() as onset):
            return {"since_step": onset.step, "is_gradual": onset.is_gradual}
        case Setting(name) if finding.kind == "setting":
            return {"setting": name}
        case HeavyLayer() as layer:
            return layer_keys(finding, layer)
        case Tail() as tail:
            return tail_keys(finding, tail)
    return {}


def _step(step: Step) -> dict[str, object]:
    return {
        "step": step.number,
        "seconds": step.seconds,
        "is_warm_up": step.is_warm_up,
        **_parts(step.parts),
        "ranks": [
            {"rank": each.rank, "seconds": each.seconds, **_parts(each.parts)}
            for each in step.ranks
        ],
    }


def _parts(parts: StepParts) -> dict[str, float]:
    return dict(zip(_PART_KEYS, parts, strict=True))


def _total(total: Total) -> dict[str, object]:
    return {
        "name": total.name,
        "calls": total.whole.calls,
        "total_seconds": total.whole.total_seconds,
        "self_seconds": total.whole.self_seconds,
        "steady_calls": total.steady.calls,
        "steady_total_seconds": total.steady.total_seconds,
        "steady_self_seconds": total.steady.self_seconds,
        "idle_seconds": total.whole.idle_seconds,
        "steady_idle_seconds": total.steady.idle_seconds,
    }


def _collective(total: CollectiveTotal) -> dict[str, object]:
    return {
        "name": total.operation,
        "group": total.group,
        "calls": total.calls,
        "bytes": total.size_bytes,
        "total_seconds": total.total_seconds,
        "steady_total_seconds": total.steady_total_seconds,
        "wait_seconds": total.wait_seconds,
        "transfer_seconds": total.transfer_seconds,
        "bytes_per_second": total.bytes_per_second,
    }


def _gpu(gpu: GpuTime) -> dict[str, object]:
    return {
        "rank": gpu.rank,
        "kernels": gpu.kernels,
        "idle_pct": gpu.idle_percent,
        "compute_pct": gpu.compute_percent,
        "other_pct": gpu.other_percent,
        "overlap_pct": gpu.overlap_percent,
        "exposed_communication_seconds": gpu.exposed_communication_seconds,
        "longest_gaps": [
            {"start_seconds": gap.start_seconds, "seconds": gap.seconds, "function": gap.function}
            for gap in gpu.longest_gaps
        ],
    }
