"""Prints tables to a terminal. Every cell is plain text, since names come from the program."""

from __future__ import annotations

import io
import shutil
from collections.abc import Iterable, Sequence

from distprof.common import messages, random_state

_WIDTH_WITHOUT_TERMINAL = 120
_NARROWEST_NAME = 24
_LONGEST_CELL = 240  # A name may run to pages. Those of kernel_names.py fit.


def width() -> int:
    return shutil.get_terminal_size((_WIDTH_WITHOUT_TERMINAL, 0)).columns


def lines_of(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """The last column is a name, and the others are figures. Nothing if there are no rows."""
    # Only now, since a traced program's last words need no table.
    with random_state.unchanged():
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings[:-1]:
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(headings[-1], overflow="fold")
    cells = [[_shown(str(cell)) for cell in row] for row in rows]
    if not cells:
        return []
    for row in cells:
        table.add_row(*map(Text, row))
    *figures, name = (max(map(len, column)) for column in zip(headings, *cells, strict=True))
    # A line that the terminal wraps reads better than a name folded every few letters.
    least = sum(figures) + 2 * len(figures) + min(name, _NARROWEST_NAME)
    text = io.StringIO()
    Console(
        file=text,
        width=max(width() - 2, least),
        color_system=None,
        legacy_windows=False,
        force_jupyter=False,  # In a kernel it would display the table and write nothing.
    ).print(table)
    return [f"  {line}".rstrip() for line in text.getvalue().splitlines()]


def _shown(cell: str) -> str:
    return messages.printable(cell[:_LONGEST_CELL]) + "…" * (len(cell) > _LONGEST_CELL)
