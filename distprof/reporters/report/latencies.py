from __future__ import annotations

from distprof.analysis.speed.findings import Finding
from distprof.analysis.speed.latency_figures import Tail
from distprof.analysis.speed.report import Report


def about_tail(finding: Finding, evidence: Tail) -> str:
    return ""


def advice_on_tail(finding: Finding, evidence: Tail) -> str:
    return ""


def tail_keys(finding: Finding, evidence: Tail) -> dict[str, object]:
    return {}


def latencies_json(report: Report) -> list[dict[str, object]]:
    return []


def latencies_sections(report: Report) -> list[tuple[str, list[str]]]:
    return []
