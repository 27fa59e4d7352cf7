"""Decides when torch's profiler runs. It runs in windows, each saved as it closes.

torch allows one profiler at a time, so a window closes whenever the program starts its own.
Nothing here raises into the program: a failure costs torch's events and gives a warning.
"""

from __future__ import annotations

import _thread
import os
import sys
import time

from distprof import layout, messages
from distprof.capture import _recorder, facts
from distprof.capture.after_import import AfterImport
from distprof.errors import MissingTorchError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from distprof.capture.ticket import Ticket
    from distprof.capture.torch_first_use import FirstUse
    from distprof.capture.torch_window import Window

_SHORTEST_ALARM_SECONDS = 1.0
_LONGEST_WINDOW_SECONDS = 10.0


def require_torch() -> None:
    import importlib.util

    if not (sys.modules.get("torch") or importlib.util.find_spec("torch")):
        raise MissingTorchError(
            f"log_torch needs torch, which is not installed for {sys.executable}. "
            "Run `pip install torch`, or trace without log_torch."
        )


class _Capture:
    def __init__(self) -> None:
        self.lock = _thread.RLock()
        self.ticket: Ticket | None = None  # Set while torch's events are wanted.
        self.stream = ""
        self.waits_for_first_use = False
        self.is_device_only = False
        self.opened_at = 0.0
        self.folder_identity = (0, 0)
        self.torch_import: AfterImport | None = None
        self.first_use: FirstUse | None = None
        self.window: Window | None = None
        self.parent_window: Window | None = None
        self.window_count = 0
        self.is_guarded = False
        self.program_is_profiling: bool | None = None  # None: not yet known.
        self.has_given_way = False
        self.can_restart = True
        self.has_any_profiler_run = False
        self.is_fork_of_profiled_process = False
        self.has_warned_of_fork = False

    def run(self, step: Callable[[], None]) -> None:
        with self.lock:
            try:
                step()
            except Exception as error:
                facts.note("loss", "torch_failures")
                messages.warn(
                    f"torch's profiler failed, so its events are missing; calls are still "
                    f"traced. {type(error).__name__}: {str(error).partition('\n')[0]}"
                )

    def attach(self) -> None:
        """Does what can be done now, and waits for what cannot."""
        if self.window or self.first_use or self.torch_import:
            return
        if not sys.modules.get("torch"):
            self.torch_import = AfterImport("torch", lambda: self.run(self._on_import))
            return
        if not (self.ticket or hasattr(sys.modules["torch"], "autograd")):
            return  # Some other module of that name.
        from distprof.capture import torch_api, torch_first_use, torch_guard

        if not self.is_guarded:
            torch_guard.install(
                lambda: self.run(self._give_way),
                lambda: self.run(self._resume),
                lambda: bool(self.window),
            )
            self.is_guarded = True
        # A fork server only hands out copies of itself, and each of those opens its own window.
        if not self.ticket or _is_fork_server():
            return
        if self.program_is_profiling is None:
            self.program_is_profiling = torch_api.is_another_profiler_active()
        if torch_api.should_wait_for_first_use(self.waits_for_first_use):
            self.first_use = torch_first_use.FirstUse(lambda: self.run(self.open_window))
        else:
            self.open_window()

    def _on_import(self) -> None:
        self.torch_import = None
        self.program_is_profiling = False
        self.attach()

    def open_window(self) -> None:
        from distprof.capture.torch_window import Window

        self.first_use = None
        if self.window or not self.ticket:
            return
        if self.program_is_profiling:
            self.say_giving_way()
        elif self.is_fork_of_profiled_process:
            messages.warn(
                "a process forked after torch's profiler has run cannot record its events."
            )
        elif not self.can_restart:
            facts.note("loss", "torch_restarts_refused")
            messages.warn(
                "torch's events end here: before 2.14, its profiler can crash when it restarts "
                "after a stop in the middle of an operator. Upgrade torch to keep them."
            )
        else:
            self.has_any_profiler_run = True
            self.window_count += 1
            self.window = Window(self.window_count, self.is_device_only)
            self.opened_at = time.monotonic()

    def close_window(self) -> None:
        window, self.window = self.window, None
        if not (window and self.ticket):
            return
        path = os.path.join(self.ticket.folder, layout.torch_window(self.stream, window.number))
        # A process that outlives its run must not write into the next run's folder.
        is_ours = (
            self.ticket.is_reachable() and _identity_of(self.ticket.folder) == self.folder_identity
        )
        alarm = _alarm_for_stop(self.ticket)
        try:
            window.close(self.ticket.stop_timeout)
        finally:
            alarm.cancel()
        if is_ours:
            self.can_restart = window.save(path)

    def say_giving_way(self) -> None:
        from distprof.capture import torch_api

        facts.note("loss", "torch_gave_way")
        if not self.has_given_way:
            self.has_given_way = True
            until = "until it stops" if torch_api.can_restart_safely() else "from here on"
            messages.warn(
                f"the program runs its own torch profiler, so distprof gives way: the trace has "
                f"no torch events {until}. Calls are still traced."
            )

    def _give_way(self) -> None:
        self.program_is_profiling = self.has_any_profiler_run = True
        if self.window:
            self.say_giving_way()
            self.close_window()
        inherited, self.parent_window = self.parent_window, None
        if inherited:
            self.ticket = None
            inherited.discard()

    def _resume(self) -> None:
        from distprof.capture import torch_api

        self.program_is_profiling = False
        # One of the program's ranges may still be open, and we cannot see those.
        if not self.first_use and torch_api.can_restart_safely():
            self.open_window()


_capture = _Capture()


def _alarm_for_stop(ticket: Ticket) -> _recorder.Alarm:
    """torch keeps the GIL while it stops, so nothing in Python could limit that, or even speak."""
    import shlex

    seconds = max(ticket.stop_timeout, _SHORTEST_ALARM_SECONDS)
    message = messages.printable(
        f"distprof: warning: torch's profiler has not stopped after {seconds:g} s, and process "
        f"{os.getpid()} cannot go on until it does. It has many events, or it is stuck. The calls "
        f"are safe: `distprof export {shlex.quote(ticket.folder)}` writes their trace at any time."
    )
    return _recorder.Alarm(seconds, f"{message}\n".encode("utf-8", "replace"))


def _identity_of(folder: str) -> tuple[int, int]:
    try:
        status = os.stat(folder)
    except OSError:
        return -1, -1
    return status.st_dev, status.st_ino


_first_pid = os.getpid()


def _is_fork_server() -> bool:
    command = sys.orig_argv[-1] if sys.orig_argv else ""
    return os.getpid() == _first_pid and "from multiprocessing.forkserver import main" in command


def watch() -> None:
    """Guard the program's own torch profiler from now on, or from when it imports torch."""
    _capture.run(_capture.attach)


def start(
    ticket: Ticket, stream: str, waits_for_first_use: bool, device_only: bool = False
) -> None:
    """Record torch's events from now on, or from when the program imports torch.

    A script that only starts ranks never uses torch, so with the wait it runs no profiler.
    """
    if not _capture.ticket:
        _capture.waits_for_first_use = waits_for_first_use
        _capture.ticket, _capture.stream = ticket, stream
        _capture.folder_identity = _identity_of(ticket.folder)
    if device_only != _capture.is_device_only:
        _capture.is_device_only = device_only
        flush()
    _capture.run(_capture.attach)


def needs_tending() -> bool:
    """Whether tend(False) has work to do. It is cheap, and any thread may ask."""
    age = time.monotonic() - _capture.opened_at
    return bool(_capture.window) and age > _LONGEST_WINDOW_SECONDS


def tend(is_between_steps: bool) -> None:
    """Keep the profiler's memory within bounds."""
    if needs_tending():
        flush()


def flush() -> None:
    """Save the events so far, and go on."""
    if _capture.window:
        _capture.run(_capture.close_window)
        _capture.run(_capture.open_window)


def stop() -> None:
    if _capture.first_use:
        _capture.first_use.cancel()
        _capture.first_use = None
    _capture.run(_capture.close_window)
    _capture.ticket = None


def unwatch() -> None:
    stop()
    if _capture.torch_import:
        _capture.torch_import.cancel()
        _capture.torch_import = None


def forget_parent_window() -> None:
    """In a forked child, the parent's profiler would go on filling memory that nobody saves."""
    _capture.lock = _thread.RLock()
    # Kineto keeps the parent's thread and process ids, and CUPTI does not survive a fork.
    _capture.is_fork_of_profiled_process = _capture.has_any_profiler_run
    if _capture.window_count:
        # At exit, Kineto would join a thread that only the parent has, and abort.
        _recorder.skip_exit_handlers()
    if _capture.window:
        _capture.parent_window, _capture.window = _capture.window, None
        _capture.run(_capture.parent_window.silence)


def warn_if_fork_lost_the_gpu() -> None:
    if _capture.window_count and not _capture.has_warned_of_fork:
        from distprof.capture import torch_api

        if torch_api.has_started_driver_for_nothing():
            _capture.has_warned_of_fork = True
            messages.warn(
                "torch's profiler has started the GPU driver, so forked children cannot use CUDA. "
                "If they need it, start them with spawn, or trace without log_torch."
            )


def continue_in_forked_child(stream: str) -> None:
    if not _capture.ticket:
        return
    if _capture.is_fork_of_profiled_process or _capture.program_is_profiling:
        facts.note("torch_forked")
        _capture.ticket = None
        return
    _capture.stream = stream
    _capture.run(_capture.attach)
    # multiprocessing ends its forked children with os._exit, and runs only its own finalisers.
    if util := sys.modules.get("multiprocessing.util"):
        util.register_after_fork(_capture, lambda _: util.Finalize(None, stop, exitpriority=-1000))
