"""Whether one layer takes most of the time of a model that has many."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distprof.analysis.speed.layer_figures import HeavyLayer, Layer
from distprof.analysis.speed.layers.call_tree import WRAPPERS, Key
from distprof.analysis.speed.layers.rank_layers import Measured
from distprof.analysis.speed.layers.rows import rows_of

_FEWEST_LEAVES = 8  # Without the light ones, which even a small model has many of.
_LIGHT = re.compile(
    r"Norm|Dropout|Pool|Identity|[Ff]latten|Activation|(LU\d?|Tanh|Sigmoid|Softmax|Loss)$"
)
_LEAST_SHARE, _LEAST_USUAL_SHARE, _LEAST_SHARE_OF_EACH = 0.5, 0.4, 0.1
_FEWEST_STEPS = 3
_LEAST_FACTOR = 4  # Over the costliest of the others.
_LOSS = re.compile(r"cross_?entropy|log_?softmax|nll_?loss|Loss\d?$", re.IGNORECASE)
# With a GPU that the trace does not show, these wait for all the work before them.
_MAY_WAIT = re.compile(r"aten::(item|_local_scalar_dense|is_nonzero|nonzero|to|copy_)$")


class Heavy(NamedTuple):
    evidence: HeavyLayer
    keys: tuple[Key, ...]  # The layer, and that of its loss.
    ranks: list[int]  # Among those given.


def heavy_layer(ranks: Sequence[Sequence[Measured]], has_steps: bool) -> Heavy | None:
    """Only the ranks that have the layer count, as a pipeline's last stage does for its head."""
    costliest: dict[Key, float] = {}
    for part in (part for parts in ranks for part in parts):
        for key, times in part.heavy_ns.items():
            costliest[key] = max(costliest.get(key, 0), times.sum() / len(part.numbers))
    for key in sorted(costliest, key=lambda key: -costliest[key])[:2]:
        places = [n for n, parts in enumerate(ranks) if any(key in each.layers for each in parts)]
        if found := _judged(key, [ranks[place] for place in places], has_steps):
            return found._replace(ranks=places)
    return None


def _judged(key: Key, ranks: Sequence[Sequence[Measured]], has_steps: bool) -> Heavy | None:
    # What DDP and the like do around a model is no part of it.
    rows = {k: v for k, v in rows_of(ranks, has_steps).items() if k.class_name not in WRAPPERS}
    parents = {each.parent for each in rows.values()}
    leaves = [each for each, layer in rows.items() if layer.name not in parents]
    count = sum(not _LIGHT.search(each.class_name) for each in leaves)
    if count < _FEWEST_LEAVES or key not in rows:
        return None
    layer, model_seconds = rows[key], sum(each.self_seconds for each in rows.values())
    output = _output_among(leaves, ranks[0][-1])
    loss = _loss_of(output, rows, model_seconds) if output else None
    if key == loss and output and rows[output].self_seconds >= _LEAST_SHARE_OF_EACH * model_seconds:
        key, layer = output, rows[output]
    keys = (key, loss) if key == output and loss else (key,)
    others = [each.self_seconds for other, each in rows.items() if other not in keys]
    evidence = HeavyLayer(
        layer,
        model_seconds,
        max(others),
        len(others),
        key in leaves,
        key == output,
        rows[keys[1]] if len(keys) > 1 else None,
    )
    least_seconds = max(_LEAST_SHARE * model_seconds, _LEAST_FACTOR * evidence.next_seconds)
    may_wait = not layer.is_on_gpu and _MAY_WAIT.match(layer.main_operator or "")
    is_usual = all(_usual_share(parts, keys) >= _LEAST_USUAL_SHARE for parts in ranks)
    if evidence.seconds < least_seconds or may_wait or not is_usual:
        return None
    return Heavy(evidence, keys, [])


def _output_among(leaves: Sequence[Key], part: Measured) -> Key | None:
    own = [key for key in leaves if key in part.layers and not _LOSS.search(key.class_name)]
    last = max(own, key=lambda key: part.layers[key].last_call, default=None)
    return last if last and "Linear" in last.class_name else None


def _loss_of(output: Key, rows: dict[Key, Layer], model_seconds: float) -> Key | None:
    """A module of its own, or the code of one. Without operators, the output's caller may be it."""
    has_operators = any(each.operators for each in rows.values())
    for key, layer in sorted(rows.items(), key=lambda item: -item[1].self_seconds):
        if layer.self_seconds < _LEAST_SHARE_OF_EACH * model_seconds:
            break
        names = [layer.class_name, layer.main_operator or ""]
        is_caller = not has_operators and layer.name == rows[output].parent
        is_caller &= layer.self_seconds < _LEAST_FACTOR * rows[output].self_seconds
        if key != output and (is_caller or any(map(_LOSS.search, names))):
            return key
    return None


def _usual_share(parts: Sequence[Measured], keys: Sequence[Key]) -> float:
    """A layer that is slow only in some steps, or on some ranks, has another cause."""
    numbers = np.concatenate([part.numbers for part in parts])
    if len(numbers) < _FEWEST_STEPS and not numbers.all():
        return 0  # A layer's first call may load a library.
    shares = [part.own_ns(keys).sum(axis=0) / part.model_ns.clip(1) for part in parts]
    return float(np.median(np.concatenate(shares)))
