from __future__ import annotations

from distprof.analysis.speed.findings import Finding
from distprof.analysis.speed.layer_figures import HeavyLayer
from distprof.analysis.speed.report import Report


def about_layer(finding: Finding, evidence: HeavyLayer) -> str:
    return ""


def advice_on_layer(finding: Finding, evidence: HeavyLayer) -> str:
    return ""


def layer_keys(finding: Finding, evidence: HeavyLayer) -> dict[str, object]:
    return {}


def layers_json(report: Report) -> list[dict[str, object]]:
    return []


def layers_sections(report: Report) -> list[tuple[str, list[str]]]:
    return []
