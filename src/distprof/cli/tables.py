"""Prints tables to a terminal. Every cell is plain text, since names come from the program."""

from __future__ import annotations

import io
import shutil
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from distprof import messages

_WIDTH_WITHOUT_TERMINAL = 120
_LONGEST_CELL = 160  # A kernel's name may run to pages.


def width() -> int:
    return shutil.get_terminal_size((_WIDTH_WITHOUT_TERMINAL, 0)).columns


def lines_of(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """The last column is a name, and the others are figures. Nothing if there are no rows."""
    table = Table(box=None, pad_edge=False)
    for heading in headings[:-1]:
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(headings[-1], overflow="fold")
    for row in rows:
        table.add_row(*(Text(messages.printable(str(cell)[:_LONGEST_CELL])) for cell in row))
    if not table.row_count:
        return []
    text = io.StringIO()
    Console(file=text, width=width() - 2, color_system=None, legacy_windows=False).print(table)
    return [f"  {line}".rstrip() for line in text.getvalue().splitlines()]
