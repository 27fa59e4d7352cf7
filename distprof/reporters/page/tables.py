"""The report's tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from distprof.analysis.memory.report import MemoryReport, ProcessUsage
from distprof.analysis.speed.figures import CollectiveTotal, GpuGap, GpuTime, StepParts, Total
from distprof.analysis.speed.latency_figures import Latency
from distprof.analysis.speed.report import Report
from distprof.reporters import memory, wording
from distprof.reporters.kernel_names import short_names
from distprof.reporters.page.columns import ROWS_PER_COLUMN, Column, Table, table_of
from distprof.reporters.page.layers import layers_table
from distprof.reporters.page.step_grid import RankMeans
from distprof.reporters.report.memory import growth_per_step, largest_peaks, parts_of_peak
from distprof.reporters.report.text import scope_of, step_figures
from distprof.reporters.wording import in_group

LATENCIES, KERNELS = "Latencies", "Kernels"  # Findings lead to their rows.


def _part_column(index: int, part: str) -> Column[RankMeans]:
    return Column(part.capitalize(), "seconds", lambda rank: rank.parts[index])


# Long names come last, as on the terminal, so that figures stay beside them on a wide screen.
_STEPS: list[Column[RankMeans]] = [
    Column("Rank", "text", lambda rank: rank.name),
    Column("Mean", "seconds", lambda rank: rank.seconds),
    *(_part_column(index, part) for index, part in enumerate(StepParts._fields)),
    Column("Slowest", "seconds", lambda rank: rank.slowest_seconds),
]
_COLLECTIVES: list[Column[CollectiveTotal]] = [
    Column("Calls", "count", lambda each: each.calls),
    Column("Total", "seconds", lambda each: each.total_seconds),
    Column("Wait", "seconds", lambda each: each.wait_seconds),
    Column("Transfer", "seconds", lambda each: each.transfer_seconds),
    Column("Size", "bytes", lambda each: each.size_bytes or None),  # Older traces do not say.
    Column("Rate", "rate", lambda each: each.bytes_per_second),
    Column("Collective", "text", lambda each: in_group(each.operation, each.group)),
]
_GPUS: list[Column[GpuTime]] = [
    Column("Rank", "text", lambda gpu: f"rank {gpu.rank}"),
    Column("Kernels", "count", lambda gpu: gpu.kernels),
    Column("Idle", "percent", lambda gpu: gpu.idle_percent),
    Column("Compute", "percent", lambda gpu: gpu.compute_percent),
    Column("Comm. and copies", "percent", lambda gpu: gpu.other_percent),
    Column("Overlap", "percent", lambda gpu: gpu.overlap_percent),
]
_GAPS: list[Column[tuple[int, GpuGap]]] = [
    Column("Idle", "seconds", lambda pair: pair[1].seconds),
    Column("At", "moment", lambda pair: pair[1].start_seconds),
    Column("Rank", "index", lambda pair: pair[0]),
    Column("While in", "text", lambda pair: pair[1].function),
]


def tables_of(report: Report, ranks: Sequence[RankMeans], has_gpu: bool = False) -> list[Table]:
    tables = [_steps(report, ranks, has_gpu), _latencies(report), layers_table(report)]
    tables += [*_functions(report, has_gpu), _kernels(report), _collectives(report), *_gpus(report)]
    tables += _memory(report.memory)
    return [table for table in tables if table["rows"]]


def about_parts(has_gpu: bool) -> str:
    whose = (
        "While the GPU works, the time goes to the part that launched that work, so a part differs "
        "from the host's time in the flame graph. "
    )
    return whose * has_gpu + "Other is the rest of a step, distprof's own time included."


def latency_name(latency: Latency) -> str:
    return latency.name + {"turn": ", each turn", "span": " (span)"}.get(latency.unit, "")


def _steps(report: Report, ranks: Sequence[RankMeans], has_gpu: bool) -> Table:
    note = f"A mean steady step. {about_parts(has_gpu)}"
    if len(ranks) > 1:
        note += " The rank with the least communication is the one that the others wait for."
    table = table_of("Steps", note, _STEPS, ranks, "Communication", is_of_ranks=True)
    if len(ranks) > 1 and (steady := report.steady):
        table["footer"] = ["all ranks", *step_figures(steady)]
    return table | {"isDescending": False}


def _latencies(report: Report) -> Table:
    columns: list[Column[Latency]] = [
        Column("Count", "count", lambda each: each.count),
        Column("p50", "seconds", lambda each: each.p50_seconds),
        Column("p99", "seconds", lambda each: each.p99_seconds),
        Column("Slowest", "seconds", lambda each: each.max_seconds),
        Column("Of", "text", latency_name),
    ]
    note = "How long each takes. Half take at most p50, and 99 in 100 at most p99."
    return table_of(LATENCIES, note, columns, report.diagnosis.latencies, "p99")


def _functions(report: Report, has_gpu: bool) -> list[Table]:
    def table(title: str, note: str, subject: str, totals: Iterable[Total], order: str) -> Table:
        columns = [*_time_columns(report), Column[Total](subject, "text", lambda each: each.name)]
        return table_of(title, note, columns, _timed(report, totals), order)

    start = "The host's time in" if has_gpu else "In"
    of_functions, of_operators = (
        f"{start} {scope_of(report, steps)}, summed over all processes and threads."
        for steps in (report.steady_steps, report.operator_steps)
    )
    of_functions += " Self time leaves out idle waits."
    own = report.own_function_totals
    return [
        table("Functions", of_functions, "Function", report.functions, "Self"),
        table("The program's functions", of_functions, "Function", own, "Total"),
        table("Operators", of_operators, "Operator", report.operators, "Self"),
    ]


def _kernels(report: Report) -> Table:
    short = short_names(each.name for each in report.kernels)

    def full_name(kernel: Total) -> list[str]:
        return [kernel.name] * (short[kernel.name] != kernel.name)

    kernels = _timed(report, report.kernels)
    columns = [*_time_columns(report), Column[Total]("Kernel", "text", lambda e: short[e.name])]
    scope = scope_of(report, report.kernel_steps)
    note = f"The GPU's time in {scope}, summed over all streams and ranks."
    note += " Open a kernel for its full name." * any(map(full_name, kernels))
    return table_of(KERNELS, note, columns, kernels, "Self", details=full_name)


def _time_columns(report: Report) -> list[Column[Total]]:
    is_steady = bool(report.steady_steps)
    return [
        Column("Self", "seconds", lambda each: each.times(is_steady).busy_seconds),
        Column("Total", "seconds", lambda each: each.times(is_steady).total_seconds),
        Column("Calls", "count", lambda each: each.times(is_steady).calls),
    ]


def _timed(report: Report, totals: Iterable[Total]) -> list[Total]:
    return [each for each in totals if each.times(bool(report.steady_steps)).total_seconds]


def _collectives(report: Report) -> Table:
    note = "For an average rank, in the whole run. Wait is the time until the last rank arrived."
    return table_of("Collectives", note, _COLLECTIVES, report.collectives, "Total")


def _gpus(report: Report) -> list[Table]:
    note = (
        "From first work to last. Communication and copies count only while nothing computes. "
        "Overlap is the share of communication that ran during compute."
    )
    gaps = [(gpu.rank, gap) for gpu in report.gpus for gap in gpu.longest_gaps]
    return [
        table_of("GPU time", note, _GPUS, report.gpus, "Idle", is_of_ranks=True),
        table_of("GPU gaps", "The longest times that a GPU was idle.", _GAPS, gaps, "Idle"),
    ]


def _memory(report: MemoryReport) -> list[Table]:
    sizes: list[Column[ProcessUsage]] = [
        Column("Peak", "bytes", lambda each: each.usage.peak_bytes),
        Column("Growth a step", "bytes", lambda each: growth_per_step(each) or None),
        Column("Of", "text", lambda each: memory.device_name(each.usage.device)),
        Column("Process", "text", lambda each: each.name),
    ]
    parts: list[Column[tuple[int, float, str]]] = [
        Column("Size", "bytes", lambda row: row[1]),
        Column("Of", "text", lambda row: memory.device_name(row[0])),
        Column("What", "text", lambda row: row[2]),
    ]
    largest = largest_peaks(report)
    note = f"In {wording.listed(list(dict.fromkeys(each.name for each in largest)))}."
    rows = [(e.usage.device, *part) for e in largest for part in parts_of_peak(e, ROWS_PER_COLUMN)]
    return [
        table_of("Peaks of memory", "Over each process's life.", sizes, report.processes, "Peak"),
        table_of("The largest peak", note, parts, rows, "Size"),
    ]
