"""What `distprof diff` says, as text and as JSON."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

from distprof.analysis.memory.changes import PeakChange, PeakKind
from distprof.analysis.speed.changes import Change, ChangedCause, Comparison, Times
from distprof.reporters import memory, tables
from distprof.reporters.kernel_names import short_names
from distprof.reporters.report.advice import advice_on
from distprof.reporters.report.data import speed_finding_json
from distprof.reporters.report.findings import about_finding
from distprof.reporters.report.text import numbered, wrapped
from distprof.reporters.wording import apart, duration, in_group, size

_ROWS, _LEAST_SHARE_SHOWN = 20, 0.005
_UNLIKE_LENGTHS = 1.5
_ALL_ALIKE = " All of its work changed alike, as with another host, load or batch size."
_PEAKS: dict[PeakKind, str] = {
    "gpu": "GPU memory",
    "host": "Host memory",
    "worker": "A worker's memory",
}


def diff_lines(comparison: Comparison) -> list[str]:
    whole = comparison.times
    shown = [
        each
        for each in comparison.changes
        if not each.times.is_noise
        and abs(each.times.more_seconds) >= _LEAST_SHARE_SHOWN * whole.before_seconds
    ][:_ROWS]
    names = short_names(each.subject.name for each in shown if each.subject.kind == "kernel")
    table = tables.lines_of(
        ["change", "noise", "before", "after", "kind", ""], (_row(each, names) for each in shown)
    )
    sentences = [
        _about_whole(comparison),
        *(f"Only one run recorded {k}s, so they are left out." for k in comparison.not_compared),
        *map(_about_peak, comparison.peaks),
    ]
    return [
        *(line for each in sentences for line in wrapped(each)),
        *("",) * bool(comparison.causes),
        *(
            line
            for number, each in enumerate(comparison.causes, 1)
            for line in numbered(number, _about_cause(each), _advice_on(each))
        ),
        *("",) * bool(table),
        *table,
    ]


def _about_whole(comparison: Comparison) -> str:
    before, after = _times(comparison.times)
    subject = "A steady step" if comparison.is_per_step else "The run"
    text = f"{subject} took {before} before and {after} after ({comparison.percent_slower:+.1f}%)."
    if (noise := comparison.times.noise_seconds) is None:
        return text + " There are too few steps to tell that from noise." * comparison.is_per_step
    if comparison.is_noise:
        return f"{text} That is within the noise between steps, of {duration(noise * 1e9)}."
    if not comparison.times.is_noise:
        text += f" That is beyond the noise between steps, of {duration(noise * 1e9)}."
    elif not comparison.usual.is_noise:
        text += " A few long steps aside, it went from {} to {}, which is beyond the noise.".format(
            *apart(comparison.usual.before_seconds * 1e9, comparison.usual.after_seconds * 1e9)
        )
    if max(counts := comparison.step_counts) > _UNLIKE_LENGTHS * min(counts):
        text += (
            " The runs have {} and {} steady steps, so a single pause weighs more in one.".format(
                *counts
            )
        )
    for what, part in (
        ("Waits for a free CPU core", comparison.core_waits),
        ("distprof's own time", comparison.tracing),
    ):
        text += f" {what} went from {' to '.join(_times(part))}." if part else ""
    return text + _ALL_ALIKE * comparison.is_all_alike


def _about_cause(cause: ChangedCause) -> str:
    times = cause.times
    how = "Worse" if times.before_seconds else "New"
    if times.more_seconds < 0:
        how = "Better than before" if times.after_seconds else "Gone"
    return f"{how} ({_signed(times)}): {about_finding(cause.finding)}"


def _advice_on(cause: ChangedCause) -> str:
    return advice_on(cause.finding) if cause.times.more_seconds > 0 else ""


def diff_json(comparison: Comparison) -> dict[str, object]:
    return {
        "per_step": comparison.is_per_step,
        **asdict(comparison.times),
        "is_noise": comparison.is_noise,
        "causes": [
            {**asdict(each.times), "finding": speed_finding_json(each.finding)}
            for each in comparison.causes
        ],
        "changes": [
            {
                "name": in_group(each.subject.name, each.subject.group),
                "kind": each.subject.kind,
                **asdict(each.times),
            }
            for each in comparison.changes
        ],
        "not_compared": list(comparison.not_compared),
        "memory": [
            {
                "kind": each.kind,
                "before_peak_bytes": each.before_bytes,
                "after_peak_bytes": each.after_bytes,
                "function": each.owner and memory.function_of(each.owner),
            }
            for each in comparison.peaks
        ],
    }


def about_missing_steps(path: Path, has_threshold: bool) -> str:
    if has_threshold:
        return f"{path} has no steps to hold to the threshold. Check that the job trained."
    return f"{path} has no steps, so whole runs are compared."


def about_slowdown(comparison: Comparison, threshold: float) -> str:
    text = f"{comparison.percent_slower:.1f}% slower, which is over the threshold of {threshold:g}%"
    return text + ", but within the noise. Trace more steps" * comparison.is_noise


def _about_peak(peak: PeakChange) -> str:
    before, after, owner = peak.before_bytes, peak.after_bytes, peak.owner
    text = (
        f"{_PEAKS[peak.kind]} peaked at {size(before)} before and {size(after)} after "
        f"({after / max(before, 1) - 1:+.1%})."
    )
    if not owner:
        return text
    more = "more" if after > before else "less"
    return f"{text} That has {size(owner.size_bytes)} {more} of {memory.origin(owner)}."


def _row(change: Change, short: dict[str, str]) -> list[str]:
    (kind, name, group), noise = change.subject, change.times.noise_seconds
    return [
        _signed(change.times),
        "" if noise is None else duration(noise * 1e9),
        *_times(change.times),
        kind,
        in_group(short.get(name, name), group),
    ]


def _signed(times: Times) -> str:
    return f"{'+-'[times.more_seconds < 0]}{duration(abs(times.more_seconds) * 1e9)}"


def _times(times: Times) -> tuple[str, str]:
    return duration(times.before_seconds * 1e9), duration(times.after_seconds * 1e9)
