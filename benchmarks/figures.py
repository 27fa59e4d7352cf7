"""The cells of the benchmarks' tables, which print as Markdown and as JSON."""

import dataclasses
import random
import statistics

_RESAMPLES = 1000


@dataclasses.dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float
    digits: int

    def __str__(self):
        median, low, high = (f"{v:,.{self.digits}f}" for v in (self.median, self.low, self.high))
        return f"{median} ({low} to {high})"


def quartiles(values, digits):
    values = list(values)
    low, middle, high = statistics.quantiles(values, n=4) if len(values) > 1 else values * 3
    return Spread(middle, low, high, digits)


def extremes(values, digits):
    values = list(values)
    return Spread(statistics.median(values), min(values), max(values), digits)


def confidence(values, digits):
    """The median, with its 95% bootstrap interval."""
    values, chooser = list(values), random.Random(0)
    medians = [statistics.median(chooser.choices(values, k=len(values))) for _ in range(_RESAMPLES)]
    low, *_, high = statistics.quantiles(medians, n=40)
    return Spread(statistics.median(values), low, high, digits)


def ratios(values, others):
    return [value / other for value, other in zip(values, others, strict=True) if other]


def as_json(cell):
    """For json.dump's `default`."""
    return {name: round(getattr(cell, name), 4) for name in ("median", "low", "high")}


def _text(cell):
    if cell is None:
        return ""
    return f"{cell:,}" if type(cell) in (int, float) else str(cell)


def print_table(rows):
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [headings, *([_text(row.get(heading)) for heading in headings] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|", flush=True)
