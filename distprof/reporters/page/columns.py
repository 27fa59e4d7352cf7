"""A table for the page, with a bounded number of rows."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

Row = TypeVar("Row")
Table = dict[str, Any]  # As assets/table.js reads it.
# As in assets/format.js.
Unit = Literal["text", "index", "moment", "seconds", "count", "bytes", "rate", "percent"]

ROWS_PER_COLUMN = 100
_NOT_SIZES = ("text", "index", "moment")


@dataclass(frozen=True)
class Column(Generic[Row]):
    label: str
    unit: Unit
    cell: Callable[[Row], str | float | None]


def table_of(
    title: str,
    note: str,
    columns: Sequence[Column[Row]],
    rows: Sequence[Row],
    sort_label: str,
    is_of_ranks: bool = False,
    details: Callable[[Row], list[str]] = lambda row: [],
) -> Table:
    """It keeps the largest of each column, so that the top rows are right in any order.

    Among ranks, the smallest matter as much: a straggler is the one that waits least.
    """
    kept: set[int] = set()
    for column in columns:
        if column.unit not in _NOT_SIZES:
            sizes = [float(column.cell(row) or 0) for row in rows]
            for pick in (heapq.nlargest, heapq.nsmallest)[: 1 + is_of_ranks]:
                kept.update(pick(ROWS_PER_COLUMN, range(len(sizes)), key=sizes.__getitem__))
    return {
        "title": title,
        "note": note,
        "columns": [{"label": column.label, "unit": column.unit} for column in columns],
        "sortColumn": [column.label for column in columns].index(sort_label),
        "isDescending": True,
        "rows": [[column.cell(rows[index]) for column in columns] for index in sorted(kept)],
        "details": [details(rows[index]) for index in sorted(kept)],
        "rowsInAll": len(rows),
        "footer": None,
    }
