"""The page's table of layers."""

from __future__ import annotations

from distprof.analysis.speed.layer_figures import Layer
from distprof.analysis.speed.layers.alike import Folded, folded
from distprof.analysis.speed.report import Report
from distprof.reporters import wording
from distprof.reporters.page.columns import Column, Table, table_of

LAYERS = "Layers"
_MOST_OPERATORS, _MOST_SHAPES = 6, 3


def layer_name(layer: Layer, members: int = 1) -> str:
    if members > 1:
        return f"{layer.name} ({members} of {layer.class_name})"
    is_plain = layer.class_name in ("", layer.name)
    return layer.name if is_plain else f"{layer.name} ({layer.class_name})"


def layers_table(report: Report) -> Table:
    layers = report.diagnosis.layers
    columns: list[Column[Folded]] = [
        Column("Self", "seconds", lambda each: each.layer.self_seconds),
        Column("Forward", "seconds", lambda each: each.layer.forward_seconds),
        Column("Backward", "seconds", lambda each: each.layer.backward_seconds),
        Column("Layer", "text", lambda each: layer_name(*each)),
    ]
    rows = folded(layers)
    whose = "The GPU's" if any(each.is_on_gpu for each in layers) else "The host's"
    when = "a mean steady step" if report.steady_steps else "the whole run"
    note = f"{whose} time in {when}. Self is forward and backward, without the layers inside."
    note += " A * sums like layers." * any(each.members > 1 for each in rows)
    if any(each.backward_seconds is None for each in layers):
        note += " Backward needs all of torch's operators."
    if any(each.operators for each in layers):
        has_shapes = any(each.shapes for each in layers)
        note += f" Open a layer for its costliest operators{' and shapes' * has_shapes}."
    return table_of(LAYERS, note, columns, rows, "Self", details=_costliest)


def _costliest(row: Folded) -> list[str]:
    """Each operator, and then the shapes that took most of its time."""
    lines = []
    for operator, seconds in row.layer.operators[:_MOST_OPERATORS]:
        lines.append(f"{wording.duration(seconds * 1e9)} in {operator}")
        shapes = [each for each in row.layer.shapes if each[0].startswith(f"{operator} [")]
        lines += [
            f"  {wording.duration(own * 1e9)} with{name.removeprefix(operator)}"
            for name, own in shapes[:_MOST_SHAPES]
        ]
    return lines
