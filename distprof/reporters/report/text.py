"""The report on a terminal."""

from __future__ import annotations

import itertools
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from distprof.analysis.speed.figures import Pipeline, RankStep, Step, StepParts, Total
from distprof.analysis.speed.report import Report
from distprof.common import messages
from distprof.reporters import tables, wording
from distprof.reporters.kernel_names import short_names
from distprof.reporters.memory import about_memory_finding
from distprof.reporters.report.advice import advice_on
from distprof.reporters.report.findings import about_finding
from distprof.reporters.report.latencies import latencies_sections
from distprof.reporters.report.layers import layers_sections
from distprof.reporters.report.memory import memory_sections
from distprof.reporters.report.overview import about_bound, about_no_findings, about_note

_ROWS, _GAP_ROWS = 10, 5
_SHORT_PARTS = {"optimizer": "optim.", "communication": "comm."}


def report_lines(report: Report) -> list[str]:
    return [*_findings(report), *_sections(report)]


def scope_of(report: Report, covered_steps: float) -> str:
    """The steps that the totals of operators or kernels are from, in words that follow "in"."""
    steady = report.steady_steps
    count = round(covered_steps or steady, 1)
    if count >= steady:
        return "steady steps" if steady else "the whole run"
    return f"the {count:g} of {steady} steady steps that have torch's events"


def step_figures(steps: Sequence[Step] | Sequence[RankStep]) -> list[float]:
    """The mean length, the mean of each part, and the slowest length."""
    columns = zip(*((step.seconds, *step.parts) for step in steps), strict=True)
    return [*(sum(column) / len(steps) for column in columns), max(s.seconds for s in steps)]


def _time(seconds: float | None) -> str:
    return "" if seconds is None else wording.duration(seconds * 1e9)


def _findings(report: Report) -> Iterator[str]:
    diagnosis = report.diagnosis
    yield from (*wrapped(about_bound(diagnosis.bound)), "")
    texts = [
        *((about_finding(each), advice_on(each)) for each in report.findings),
        *((about_memory_finding(each), "") for each in report.memory.findings),
    ]
    for number, (text, advice) in enumerate(texts, 1):
        yield from numbered(number, text, advice)
    if not texts:
        yield from wrapped(about_no_findings(diagnosis))
    for note in diagnosis.notes:
        yield from wrapped(about_note(note))


def numbered(number: int, text: str, advice: str) -> Iterator[str]:
    indent, (sentence, *commands) = " " * len(f"{number}. "), advice.split("\n")
    yield from wrapped(text, f"{number}. ")
    yield from wrapped(sentence, indent)
    yield from (indent + messages.printable(each) for each in commands)  # To be copied whole.


def wrapped(text: str, mark: str = "") -> list[str]:
    return textwrap.wrap(
        messages.printable(text),
        tables.width(),
        initial_indent=mark,
        subsequent_indent=" " * len(mark),
        break_on_hyphens=False,
    )


def _sections(report: Report) -> Iterator[str]:
    is_steady = bool(report.steady_steps)
    scope = " in steady steps" if is_steady else ""
    for title, lines in (
        (_steps_title(report), _steps(report)),
        _pipeline(report.diagnosis.pipeline),
        *latencies_sections(report),
        *layers_sections(report),
        (
            f"Functions by self time{scope}, without idle waits",
            _busiest(report.functions, is_steady),
        ),
        (
            f"The program's functions by total time{scope}",
            _longest(report.own_function_totals or report.functions, is_steady),
        ),
        ("Collectives in the whole run, for an average rank", _collectives(report)),
        (
            f"Operators by self time in {scope_of(report, report.operator_steps)}",
            _busiest(report.operators, is_steady),
        ),
        (
            f"Kernels in {scope_of(report, report.kernel_steps)}",
            _busiest(_with_short_names(report.kernels), is_steady),
        ),
        ("GPU time", _gpus(report)),
        ("Longest times that a GPU was idle", _gaps(report)),
        *memory_sections(report.memory),
    ):
        if lines:
            yield from ("", title, *lines)


def _steps_title(report: Report) -> str:
    warm_up = report.warm_up
    seconds = sum(step.seconds for step in warm_up)
    before = f", after {len(warm_up)} of start-up and warm-up that took {_time(seconds)}"
    return f"Steps: {report.steady_steps} steady{before if warm_up else ''}"


def _steps(report: Report) -> list[str]:
    steady = report.steady
    by_rank: dict[int, list[RankStep]] = defaultdict(list)
    for each in (each for step in steady for each in step.ranks):
        by_rank[each.rank].append(each)
    # Whoever waits least for the others is the one that they wait for.
    ranks = sorted(by_rank, key=lambda r: sum(step.parts.communication for step in by_rank[r]))
    rows = [
        [*map(_time, step_figures(by_rank[rank])), f"rank {rank}"]
        for rank in sorted(ranks[:_ROWS])
        if len(ranks) > 1
    ]
    if steady:
        rows.append([*map(_time, step_figures(steady)), "all ranks" * (report.rank_count > 1)])
    short = _SHORT_PARTS if tables.width() < 100 else {}
    parts = [short.get(part, part) for part in StepParts._fields]
    return tables.lines_of(["mean", *parts, "slowest", ""], rows)


def pipeline_title(pipeline: Pipeline) -> str:
    return (
        f"A pipeline of {len(pipeline.stages)} stages, whose schedule alone implies a bubble of "
        f"{wording.percent(pipeline.schedule_bubble_share)}"
    )


def _pipeline(pipeline: Pipeline | None) -> tuple[str, list[str]]:
    if not pipeline:
        return "", []
    rows = (
        [
            number,
            _time(each.busy_seconds),
            wording.percent(each.bubble_share),
            wording.ranks(each.ranks),
        ]
        for number, each in zip(map(str, itertools.count()), pipeline.stages, strict=False)
    )
    return pipeline_title(pipeline), tables.lines_of(["stage", "busy", "bubble", ""], rows)


def _with_short_names(kernels: Sequence[Total]) -> Iterator[Total]:
    names = short_names(each.name for each in kernels)
    return (each._replace(name=names[each.name]) for each in kernels)


def _busiest(totals: Iterable[Total], is_steady: bool) -> list[str]:
    ordered = sorted(totals, key=lambda each: -each.times(is_steady).busy_seconds)
    return _totals(ordered, is_steady, counts_waits=False)


def _longest(totals: Iterable[Total], is_steady: bool) -> list[str]:
    ordered = sorted(totals, key=lambda each: -each.times(is_steady).total_seconds)
    return _totals(ordered, is_steady, counts_waits=True)


def _totals(totals: Sequence[Total], is_steady: bool, counts_waits: bool) -> list[str]:
    rows = (
        [
            _time(times.self_seconds if counts_waits else times.busy_seconds),
            _time(times.total_seconds),
            f"{times.calls:,}",
            each.name,
        ]
        for each in totals[:_ROWS]
        if (times := each.times(is_steady)).total_seconds
    )
    return tables.lines_of(["self", "total", "calls", ""], rows)


def _collectives(report: Report) -> list[str]:
    rows = (
        [
            f"{each.calls:,}",
            *map(_time, (each.total_seconds, each.wait_seconds, each.transfer_seconds)),
            f"{each.size_bytes / 1e6:,.2f}",
            f"{each.bytes_per_second / 1e6:,.1f}" if each.bytes_per_second else "",
            wording.in_group(each.operation, each.group),
        ]
        for each in report.collectives[:_ROWS]
    )
    return tables.lines_of(["calls", "total", "wait", "transfer", "MB", "MB/s", ""], rows)


def _gpus(report: Report) -> list[str]:
    rows = []
    for gpu in report.gpus[:_ROWS]:
        percents = gpu.idle_percent, gpu.compute_percent, gpu.other_percent, gpu.overlap_percent
        cells = ("" if each is None else f"{each:.2f}%" for each in percents)
        rows.append([f"{gpu.kernels:,}", *cells, f"rank {gpu.rank}"])
    return tables.lines_of(["kernels", "idle", "compute", "comm., copies", "overlap", ""], rows)


def _gaps(report: Report) -> list[str]:
    gaps = [(gap, gpu.rank) for gpu in report.gpus for gap in gpu.longest_gaps]
    rows = (
        [_time(gap.seconds), f"{gap.start_seconds:.3f} s", rank, gap.function or ""]
        for gap, rank in sorted(gaps, key=lambda pair: -pair[0].seconds)[:_GAP_ROWS]
    )
    return tables.lines_of(["idle", "at", "rank", "while in"], rows)
