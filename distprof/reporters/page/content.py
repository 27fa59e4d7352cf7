"""What the page shows, as data for its scripts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, assert_never

from distprof.analysis.profile.job import Job
from distprof.analysis.speed import call_trees, step_times
from distprof.analysis.speed.call_trees import FrameName, Group, Root
from distprof.analysis.speed.findings import Finding
from distprof.analysis.speed.report import Report
from distprof.model.process import Process
from distprof.reporters.page.findings import (
    calls_of,
    culprit_names,
    name_of,
    row_of,
    steps_of,
    words_of,
)
from distprof.reporters.page.memory import finding_content, graphs_content
from distprof.reporters.page.pipeline import pipeline_content
from distprof.reporters.page.step_grid import RankMeans, StepGrid
from distprof.reporters.page.tables import about_parts, tables_of
from distprof.reporters.report.overview import about_bound, about_no_findings, about_note

Content = dict[str, Any]

MOST_FLAME_GRAPHS = 8
_MOST_FINDINGS, _MOST_WARNINGS = 50, 20


def content_of(job: Job, report: Report, title: str, warnings: Sequence[str]) -> Content:
    diagnosis = report.diagnosis
    findings = report.findings[:_MOST_FINDINGS]
    stepping = sorted((s for s in job.leaders if len(s.steps)), key=lambda s: s.role.rank)
    names = list(dict.fromkeys(name_of(process) for process in stepping))
    places = {name: place for place, name in enumerate(names)}
    grid = StepGrid(names, list(job.step_ns), job.first_steady_step) if stepping else None
    if grid:
        for process in stepping:
            split = step_times.split_steps(job, process)
            grid.add(places[name_of(process)], process.steps[:, 0], split)

    ranks = grid.rank_means() if grid else []

    flames = _flames(job, _worth_drawing(job, findings, ranks))
    has_gpu = bool(report.gpus) or any(len(each.gpu_parts()) for each in job.leaders)
    tables = tables_of(report, ranks, has_gpu)

    def entry_of(finding: Finding) -> Content:
        return words_of(finding) | {
            "steps": steps_of(finding, job, grid) if grid else None,
            "calls": calls_of(finding, flames["graphs"]),
            "row": row_of(finding, tables),
        }

    return {
        "title": title,
        "warnings": warnings[:_MOST_WARNINGS],
        "warningsInAll": len(warnings),
        "ranks": report.rank_count,
        "seconds": report.seconds,
        "steadySteps": report.steady_steps,
        "steadySeconds": report.steady_seconds,
        "warmUpSeconds": [step.seconds for step in report.warm_up],
        "bound": about_bound(diagnosis.bound),
        "notes": [about_note(each) for each in diagnosis.notes],
        "noFindings": about_no_findings(diagnosis),
        "pipeline": diagnosis.pipeline and pipeline_content(job, diagnosis.pipeline),
        "findings": [entry_of(finding) for finding in findings],
        "findingsInAll": len(report.findings),
        "memoryFindings": [finding_content(e) for e in report.memory.findings[:_MOST_FINDINGS]],
        "memory": graphs_content(report.memory),
        "hasGpu": has_gpu,
        "aboutParts": about_parts(has_gpu),
        "grid": grid.as_json() if grid else None,
        "flames": flames,
        "tables": tables,
    }


def _worth_drawing(job: Job, findings: Sequence[Finding], ranks: list[RankMeans]) -> list[Process]:
    """Those in findings, then the busiest. The last is the least busy, to compare them with."""
    blamed = list(dict.fromkeys(culprit_names(finding)[0] for finding in findings))
    busy = {each.name: each.busy_seconds for each in ranks}

    def place(leader: Process) -> tuple[int, float, int]:
        name = name_of(leader)
        order = blamed.index(name) if name in blamed else len(blamed)
        return order, -busy.get(name, 0), leader.role.rank

    ranked = sorted(job.leaders, key=place)
    return ranked[:-1][: MOST_FLAME_GRAPHS - 1] + ranked[-1:]


def _flames(job: Job, leaders: list[Process]) -> Content:
    """Ranks have the same functions, so each name is given once."""
    names: dict[tuple[str, str], int] = {}
    graphs = []
    for leader in leaders:
        frames = [
            [
                frame.parent,
                names.setdefault((_label_of(frame.name, leader), frame.kind), len(names)),
                round(frame.total_ns / 1e3),
                round(frame.busy_ns / 1e3),
            ]
            for frame in call_trees.frames_of(job, leader)
        ]
        if frames:
            steps = len(job.steady_steps(leader))
            graphs.append({"name": name_of(leader), "steps": steps, "frames": frames})
    return {"names": list(names), "graphs": graphs}


def _label_of(name: FrameName, leader: Process) -> str:
    match name:
        case str():
            return name
        case Root():
            count = name.children_kept
            return name_of(leader) + f", with {count} of its child processes" * (count is not None)
        case Group.MAIN_PROCESS:
            return "main process"  # assets/frames.js puts the frame of this name first.
        case Group.LOADER_WORKERS:
            return "DataLoader workers"
        case Group.OTHER_CHILDREN:
            return "other child processes"
        case Group.DEEPER_CALLS:
            return "deeper calls, by self time"
        case _:
            assert_never(name)
