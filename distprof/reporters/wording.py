"""Times, ranks and collectives in words, the same in every answer."""

import math
from collections.abc import Iterable, Sequence

from distprof.common import rank_sets
from distprof.model import Spot


def seconds(value: float) -> str:
    if value >= 7200:
        return f"{value / 3600:.1f} h"
    if value >= 300:
        return f"{value / 60:.0f} min"
    return f"{value:.0f} s" if value >= 10 else f"{value:.1f} s"


def duration(time_ns: float) -> str:
    """In the units of page/assets/format.js."""
    if time_ns >= 0.9995e9:
        return seconds(time_ns / 1e9)
    value, unit = (time_ns / 1e6, "ms") if time_ns >= 0.9995e6 else (time_ns / 1e3, "µs")
    return f"{value:.{int(value < 9.95)}f} {unit}" if value >= 0.05 else "0"


def apart(one_ns: float, other_ns: float) -> tuple[str, str]:
    """Two lengths to be compared, to three figures."""
    if not 1e6 <= max(one_ns, other_ns) < 1e11 or 0 < other_ns < one_ns / 10:
        return duration(one_ns), duration(other_ns)
    scale, unit = (1e9, "s") if max(one_ns, other_ns) >= 0.9995e9 else (1e6, "ms")
    digits = max(2 - int(math.log10(max(one_ns, other_ns, scale) / scale)), 0)
    return f"{one_ns / scale:.{digits}f} {unit}", f"{other_ns / scale:.{digits}f} {unit}"


def size(size_bytes: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.1f} {unit}"
    return f"{size_bytes / 1e3:.1f} kB"


def times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def percent(share: float) -> str:
    return f"{min(share, 1):.0%}"


def ranks(numbers: Iterable[int]) -> str:
    ordered = sorted(set(numbers))
    return f"rank{'s' * (len(ordered) > 1)} {rank_sets.as_text(ordered).replace(',', ', ')}"


def spot(at: Spot) -> str:
    if at.function.category != "python":
        return at.function.label
    return f"{at.function.qualified_name} ({file_and_line(at)})"


def file_and_line(at: Spot) -> str:
    """Where the line is not known, it is at or after that of the def."""
    return f"{at.function.short_file}:{at.line or f'{at.function.line}+'}"


def in_group(name: str, group: str) -> str:
    return f"{name} in group {group}" if group else name


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
