"""Whether a time in each step has risen to stay: little by little, or at one step."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from distprof.model.arrays import Floats

_FEWEST_STEPS, _FEWEST_AT_A_LEVEL, _MOST_POINTS = 8, 3, 60
_LEAST_EXPLAINED, _OVERLAP_QUANTILE = 0.7, 0.15
_FAVOUR_FOR_ALL_ALONG = 1.02


class Rise(NamedTuple):
    first: int  # The place of the first value that is higher.
    is_gradual: bool
    before: slice  # The values that stand for each end.
    after: slice


def rise_in(values: Floats) -> Rise | None:
    """It fits a jump, and a slope that begins anywhere, to medians, which a spike does not move."""
    if (count := len(values)) < _FEWEST_STEPS:
        return None
    width = -(-count // _MOST_POINTS)
    points = np.median(values[count % width :].reshape(-1, width), axis=1)
    padded = np.concatenate([[np.median(points[:3])], points, [np.median(points[-3:])]])
    points = np.median(np.lib.stride_tricks.sliding_window_view(padded, 3), axis=1)

    places = np.arange(len(points))
    starts = places[1 : len(points) - _FEWEST_AT_A_LEVEL + 1, None]
    jumps = (places >= starts) & (starts >= _FEWEST_AT_A_LEVEL)
    shapes = np.concatenate([jumps, (places - starts + 1).clip(0)], dtype=float)
    shapes -= shapes.mean(axis=1)[:, None]
    points = points - points.mean()
    explained = (shapes @ points).clip(0) ** 2 / (shapes**2).sum(axis=1).clip(1e-9)
    if explained.max() <= _LEAST_EXPLAINED * (points**2).sum():
        return None
    # A slope that fits nearly as well from the first step has most likely been there all along.
    explained[len(starts)] *= _FAVOUR_FOR_ALL_ALONG
    is_gradual, start = divmod(int(explained.argmax()), len(starts))
    first = count % width + (start + 1) * width

    if is_gradual:
        end = max((count - first) // 10, _FEWEST_AT_A_LEVEL)
        first *= start > 0
        before, after = slice(max(first, _FEWEST_AT_A_LEVEL)), slice(count - end, None)
    else:
        first = _jump_near(values, first, width)
        before, after = slice(first), slice(first, None)
    low = np.quantile(values[before], 1 - _OVERLAP_QUANTILE)
    last = values[after][-max(count // 10, _FEWEST_AT_A_LEVEL) :]
    if min(np.quantile(values[after], _OVERLAP_QUANTILE), np.median(last)) <= low:
        return None
    return Rise(first, bool(is_gradual), before, after)


def _jump_near(values: Floats, place: int, width: int) -> int:
    """The medians place it only to within a few of the values that each stands for."""
    is_high = values > (np.median(values[:place]) + np.median(values[place:])) / 2
    first = max(place - 2 * width, 1)
    lead = np.append(0, np.cumsum(np.where(is_high[first : place + 2 * width], -1, 1)))
    return min(first + int(lead.argmax()), len(values) - 1)
