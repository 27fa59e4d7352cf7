"""A progress bar, for an export that takes long enough to need one."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Self

from distprof.common import random_state

if TYPE_CHECKING:
    import rich.progress

_PATIENCE_SECONDS = 0.5
_REFRESH_SECONDS = 0.1


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):
        return False


class Progress:
    def __init__(self, total: float, quiet: bool) -> None:
        self._total = total
        self._done = 0.0
        self._is_wanted = not quiet and _is_terminal()
        self._next_refresh = time.monotonic() + _PATIENCE_SECONDS
        self._bar: rich.progress.Progress | None = None

    def advance(self, amount: float) -> None:
        self._done += amount
        if self._is_wanted and time.monotonic() >= self._next_refresh:
            self._next_refresh = time.monotonic() + _REFRESH_SECONDS
            bar = self._bar = self._bar or self._show()
            bar.update(bar.task_ids[0], completed=min(self._done, self._total), refresh=True)

    def _show(self) -> rich.progress.Progress:
        with random_state.unchanged():
            import rich.console
            import rich.progress

        bar = rich.progress.Progress(
            console=rich.console.Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task("distprof: writing the trace", total=self._total)
        bar.start()
        return bar

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()
