"""Joins the ranks' layers into rows, each for a mean step of a rank that has it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from distprof.analysis.speed.layer_figures import Layer
from distprof.analysis.speed.layers.call_tree import Key
from distprof.analysis.speed.layers.charges import Sums, costliest
from distprof.analysis.speed.layers.rank_layers import Measured

_OPERATORS_SHOWN = 3


def rows_of(ranks: Sequence[Sequence[Measured]], has_steps: bool) -> dict[Key, Layer]:
    """Costliest first. They all have the same detail."""
    found: dict[Key, list[Sums]] = defaultdict(list)
    counts = Counter[Key]()
    for parts in ranks:
        for part in parts:
            for key, sums in part.layers.items():
                found[key].append(sums)
        count = sum(len(part.numbers) for part in parts) if has_steps else 1
        counts.update({key: count for part in parts for key in part.layers})
    names, rows, first = _names_of(found), {}, ranks[0][0]
    for key, own in found.items():
        scale, callers = 1e-9 / counts[key], sum((each.callers for each in own), Counter[Key]())
        rows[key] = Layer(
            names[key],
            key.class_name,
            sum(each.forward for each in own) * scale,
            sum(each.backward for each in own) * scale if first.has_backward else None,
            sum(each.own for each in own) * scale,
            summed((each.shapes.items() for each in own), scale),
            summed((each.operators.items() for each in own), scale),
            sum(each.calls for each in own) / counts[key],
            next((names.get(caller) for caller, _ in callers.most_common(1)), None),
            first.is_on_gpu,
        )
    return dict(sorted(rows.items(), key=lambda item: (-item[1].seconds, item[1].name)))


def summed(
    parts: Iterable[Iterable[tuple[str, float]]], scale: float = 1
) -> tuple[tuple[str, float], ...]:
    """The costliest few operators."""
    times: dict[str, float] = defaultdict(float)
    for part in parts:
        for name, time in part:
            times[name] += time * scale
    return tuple(costliest(times, _OPERATORS_SHOWN))


def _names_of(keys: Iterable[Key]) -> dict[Key, str]:
    """A path is enough, unless two layers have it."""
    names = {key: key.path or key.model for key in keys}
    counts = Counter(names.values())
    clashing = {key.model for key, name in names.items() if counts[name] > 1}
    if len(clashing) > 1:
        names |= {
            k: f"{k.model}.{k.path}" for k in names if k.model in clashing and k.model and k.path
        }
    counts = Counter(names.values())
    return {
        key: f"{name}:{key.class_name}" if counts[name] > 1 else name for key, name in names.items()
    }
