"""Time by layer: its tables, its JSON, and the finding about one that takes most of it."""

from __future__ import annotations

from distprof.analysis.speed.findings import Finding
from distprof.analysis.speed.layer_figures import HeavyLayer, Layer
from distprof.analysis.speed.layers.alike import Folded, folded
from distprof.analysis.speed.report import Report
from distprof.reporters import tables, wording
from distprof.reporters.report.phrases import cost_of, step_after

_ROWS, _ROWS_BY_SELF_TIME, _OPERATOR_ROWS = 12, 6, 5
_LEAST_SHOWN_SHARE = 0.01


def about_layer(finding: Finding, evidence: HeavyLayer) -> str:
    layer, loss = evidence.layer, evidence.loss
    who, verb = f"The layer {_titled(layer)}", "takes"
    if not evidence.is_leaf:
        who = f"The code of {_titled(layer)}, outside the layers in it,"
    if loss:
        who, verb = f"{who} and {_about_loss(loss)}", "take"
    whose = "GPU time" if layer.is_on_gpu else "time on the host"
    whose = f"forward {whose}" if layer.backward_seconds is None else whose
    where = f" on {wording.ranks(finding.ranks)}" * finding.culprits[0].is_rank
    times = " and ".join(_time(each.self_seconds) for each in (layer, loss) if each)
    text = (
        f"{who} {verb} {wording.percent(evidence.seconds / evidence.model_seconds)} of the model's "
        f"{whose}{where}, costing {cost_of(finding)}. That is {times}"
        f"{' a step' * bool(finding.step_count)}, and none of the other {evidence.other_count} "
        f"layers takes more than {_time(evidence.next_seconds)} by itself."
    )
    text += step_after(finding, f"If {'they' if loss else 'it'} took only that long")
    if layer.shapes:
        text += f" The costliest shapes of {layer.name}: {layer.shapes[0][0]}."
    elif operator := layer.main_operator:
        text += f" Most of the time of {layer.name} is in {operator}."
    return text


def _about_loss(loss: Layer) -> str:
    if loss.class_name.endswith("Loss"):
        return f"the loss {loss.name}"
    mostly = f" (mostly {loss.main_operator})" * bool(loss.main_operator)
    return f"the code of {loss.name} itself{mostly}"


def advice_on_layer(finding: Finding, evidence: HeavyLayer) -> str:
    layer = evidence.layer
    if evidence.is_output and (evidence.loss or layer.name.endswith("lm_head")):
        return (
            f"Try fewer outputs for {layer.name}, or fewer rows: if batches are padded, group "
            "inputs of like length, or drop the positions that the loss ignores before it."
        )
    if not layer.operators and layer.backward_seconds is None:
        return f"Try --log-torch --record-shapes, to see the operators of {layer.name}."
    if sum(seconds for _, seconds in layer.operators) < layer.self_seconds / 2:
        return (
            f"Try moving Python work out of {layer.class_name}.forward, or batching its loops, "
            "since no few operators account for its time."
        )
    if not (operator := layer.main_operator):
        return f"Try torch.compile on {layer.name}, since its time is spread over its operators."
    if "Embedding" in layer.class_name and (layer.backward_seconds or 0) > layer.forward_seconds:
        return (
            f"Try sparse=True for {layer.name}, with an optimizer that takes sparse gradients, so "
            "that backward does not fill a gradient for the whole table."
        )
    return (
        f"Try a narrower {layer.name}, or a smaller input to it, since its time is in {operator}."
    )


def layer_keys(finding: Finding, evidence: HeavyLayer) -> dict[str, object]:
    return {
        "module": evidence.layer.name,
        "loss_module": evidence.loss.name if evidence.loss else None,
        "model_share": evidence.seconds / evidence.model_seconds,
    }


def layers_json(report: Report) -> list[dict[str, object]]:
    return [
        {
            "name": each.name,
            "class": each.class_name,
            "parent": each.parent,
            "time_of": "gpu" if each.is_on_gpu else "host",
            "calls": each.calls,
            "forward_seconds": each.forward_seconds,
            "backward_seconds": each.backward_seconds,
            "self_seconds": each.self_seconds,
            "operators": [{"name": name, "seconds": time} for name, time in each.operators],
            "shapes": [{"name": name, "seconds": time} for name, time in each.shapes],
        }
        for each in report.diagnosis.layers
    ]


def layers_sections(report: Report) -> list[tuple[str, list[str]]]:
    if not (layers := report.diagnosis.layers):
        return []
    total = sum(each.self_seconds for each in layers)
    least = _LEAST_SHOWN_SHARE * total
    groups = [each for each in folded(layers) if each.layer.seconds >= least]
    with_backward = ", with their backward" * any(each.backward_seconds for each in layers)
    return [
        (_title(report, total), _layer_lines(groups)),
        (f"Operators by the layer that calls them{with_backward}", _operator_lines(groups, least)),
    ]


def _title(report: Report, total_seconds: float) -> str:
    """The layers may be a small part of a step, as when a CUDA graph replays the model."""
    first, steps = report.diagnosis.layers[0], report.steady_steps
    whole = _time(report.steady_seconds / max(steps, 1))
    return (
        f"Layers by the {'GPU' if first.is_on_gpu else 'host'}'s time: {_time(total_seconds)} of "
        + (f"a mean steady step's {whole}" if steps else f"the run's {whole}")
        + ", without backward, which needs every operator" * (first.backward_seconds is None)
    )


def _layer_lines(groups: list[Folded]) -> list[str]:
    """A deep layer that does the work must not be crowded out by those around it."""
    busiest = sorted(groups, key=lambda each: -each.layer.self_seconds)[:_ROWS_BY_SELF_TIME]
    shown = {*busiest, *[each for each in groups if each not in busiest][: _ROWS - len(busiest)]}
    rows = (
        [
            *map(_time, (layer.forward_seconds, layer.backward_seconds, layer.self_seconds)),
            _titled(layer, members),
        ]
        for layer, members in groups
        if (layer, members) in shown
    )
    return tables.lines_of(["forward", "backward", "self", ""], rows)


def _operator_lines(groups: list[Folded], least_seconds: float) -> list[str]:
    rows = []
    for layer, _ in groups:
        for operator, seconds in layer.operators:
            shapes = [each for each in layer.shapes if each[0].startswith(f"{operator} [")]
            text, shapes_seconds = shapes[0] if shapes else (operator, seconds)
            # Batches of many lengths would otherwise fill the table with one operator.
            if shapes_seconds < 0.99 * seconds:
                text = f"{operator}, {_time(shapes_seconds)} of it for{text[len(operator) :]}"
            rows.append((seconds, f"{layer.name}: {text}"))
    rows = sorted((row for row in rows if row[0] >= least_seconds), reverse=True)[:_OPERATOR_ROWS]
    return tables.lines_of(["time", ""], ([_time(seconds), text] for seconds, text in rows))


def _titled(layer: Layer, members: int = 1) -> str:
    if members > 1:
        return f"{layer.name} ({members} of {layer.class_name})"
    is_plain = not layer.class_name or layer.class_name in layer.name.rpartition(".")[2]
    return layer.name if is_plain else f"{layer.name} ({layer.class_name})"


def _time(seconds: float | None) -> str:
    return "" if seconds is None else wording.duration(seconds * 1e9)
