"""The report's tables, with a bounded number of rows."""

from __future__ import annotations

import heapq
from typing import Any, NamedTuple

from distprof.analysis.report import Report

type Entry = dict[str, Any]

ROWS_PER_COLUMN = 100


class Column(NamedTuple):
    key: str
    label: str
    unit: str  # As in assets/format.js.


_COLLECTIVES = (
    Column("name", "Collective", "text"),
    Column("group", "Group", "text"),
    Column("calls", "Calls", "count"),
    Column("wait_seconds", "Wait", "seconds"),
    Column("transfer_seconds", "Transfer", "seconds"),
    Column("bytes", "Size", "bytes"),
    Column("bytes_per_second", "Rate", "rate"),
)
_GPUS = (
    Column("rank", "Rank", "index"),
    Column("kernels", "Kernels", "count"),
    Column("idle_pct", "Idle", "percent"),
    Column("compute_pct", "Compute", "percent"),
    Column("other_pct", "Other", "percent"),
    Column("overlap_pct", "Overlap", "percent"),
)
_GAPS = (
    Column("function", "While in", "text"),
    Column("rank", "Rank", "index"),
    Column("start_seconds", "At", "moment"),
    Column("seconds", "Idle", "seconds"),
)


def tables_of(report: Report) -> list[Entry]:
    prefix = "steady_" if report["steady_steps"] else ""
    scope = "In steady steps" if prefix else "In the whole run"
    summed = f"{scope}, summed over all processes and threads."
    functions = _timed(report["functions"], prefix)
    own_names = {entry["name"] for entry in report["own_functions"]}
    own = [entry for entry in functions if entry["name"] in own_names]
    operators, kernels = (_timed(report[key], prefix) for key in ("operators", "kernels"))
    gaps = [gap | {"rank": gpu["rank"]} for gpu in report["gpu"] for gap in gpu["longest_gaps"]]
    waits = "For an average rank, in the whole run. Wait is the time until the last rank arrived."
    overlap = "Overlap is the share of communication that ran during compute."
    idle = f"{summed} Self time leaves out idle waits."
    tables = (
        ("Functions", idle, _columns("Function"), functions, "self"),
        ("The program's functions", summed, _columns("Function"), own, "total"),
        ("Collectives", waits, _COLLECTIVES, report["collectives"], "wait_seconds"),
        ("Operators", summed, _columns("Operator"), operators, "self"),
        ("Kernels", summed, _columns("Kernel"), kernels, "self"),
        ("GPU time", f"From first work to last. {overlap}", _GPUS, report["gpu"], "idle_pct"),
        ("GPU gaps", "The longest times that a GPU was idle.", _GAPS, gaps, "seconds"),
    )
    return [_table(*table) for table in tables if table[3]]


def _columns(subject: str) -> tuple[Column, ...]:
    return (
        Column("name", subject, "text"),
        Column("self", "Self", "seconds"),
        Column("total", "Total", "seconds"),
        Column("calls", "Calls", "count"),
    )


def _timed(entries: list[Entry], prefix: str) -> list[Entry]:
    def busy_seconds(entry: Entry) -> float | None:
        seconds = entry[f"{prefix}self_seconds"]
        return seconds and seconds - (entry[f"{prefix}idle_seconds"] or 0)

    return [
        {
            "name": entry["name"],
            "self": busy_seconds(entry),
            "total": entry[f"{prefix}total_seconds"],
            "calls": entry[f"{prefix}calls"],
        }
        for entry in entries
        if entry[f"{prefix}total_seconds"]
    ]


def _table(
    title: str, note: str, columns: tuple[Column, ...], entries: list[Entry], sort_key: str
) -> Entry:
    """It keeps the largest of each column, so that the top rows are right in any order."""
    kept: set[int] = set()
    for column in columns:
        if column.unit not in ("text", "index", "moment"):
            sizes = [entry[column.key] or 0 for entry in entries]
            kept.update(heapq.nlargest(ROWS_PER_COLUMN, range(len(sizes)), key=sizes.__getitem__))
    return {
        "title": title,
        "note": note,
        "columns": [{"label": column.label, "unit": column.unit} for column in columns],
        "sortColumn": [column.key for column in columns].index(sort_key),
        "rows": [[entries[index][column.key] for column in columns] for index in sorted(kept)],
        "rowsInAll": len(entries),
    }
