"""Folds like layers, such as a transformer's blocks, into one row."""

from __future__ import annotations

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from distprof.analysis.speed.layer_figures import Layer
from distprof.analysis.speed.layers.rows import summed

_NUMBER = re.compile(r"(?:(?<=[._])|^)\d+(?=\.|$)")
_APART_FACTOR = 3  # Any that takes so many times as long as is usual keeps its own row.


class Folded(NamedTuple):
    layer: Layer  # With their sums, and a * where their paths differ.
    members: int


def folded(layers: Iterable[Layer]) -> list[Folded]:
    """Costliest first."""
    groups: dict[tuple[str, str], list[Layer]] = defaultdict(list)
    for layer in layers:
        groups[_NUMBER.sub("*", layer.name), layer.class_name].append(layer)
    found = []
    for group in groups.values():
        most = _APART_FACTOR * statistics.median_low(each.seconds for each in group)
        found += [Folded(each, 1) for each in group if each.seconds > most]
        usual = [each for each in group if each.seconds <= most]
        found.append(Folded(_sum_of(usual), len(usual)))
    return sorted(found, key=lambda each: -each.layer.seconds)


def _sum_of(layers: Sequence[Layer]) -> Layer:
    first = layers[0]
    columns = zip(*(_NUMBER.findall(each.name) for each in layers), strict=False)
    numbers = iter([column[0] if len(set(column)) == 1 else "*" for column in columns])
    backward = sum(each.backward_seconds or 0 for each in layers)
    return replace(
        first,
        name=_NUMBER.sub(lambda _: next(numbers, "*"), first.name),
        forward_seconds=sum(each.forward_seconds for each in layers),
        backward_seconds=None if first.backward_seconds is None else backward,
        self_seconds=sum(each.self_seconds for each in layers),
        shapes=summed(each.shapes for each in layers),
        operators=summed(each.operators for each in layers),
        calls=sum(each.calls for each in layers),
    )
