"""Connects the native callbacks to sys.monitoring and to the garbage collector."""

from __future__ import annotations

import gc
import sys

from distprof.capture import _recorder, tool_ids
from distprof.capture.plan import FULL, LIGHT, STANDBY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType

_PYTHON_EVENTS = ("PY_START", "PY_RESUME", "PY_THROW", "PY_RETURN", "PY_YIELD", "PY_UNWIND")
_C_EVENTS = ("CALL", "C_RETURN", "C_RAISE")
_PROFILER_INSTALLERS = ("setprofile", "_setprofileallthreads")

# Weak references to the code for which light mode has turned off an event, by id.
_disabled: dict[int, Callable[[], CodeType | None]] = {}


class Hook:
    def __init__(self, c_calls: bool) -> None:
        self._tool = tool_ids.claim("distprof")
        self._c_calls = c_calls
        # Even in standby. A child of multiprocessing keeps no trace of the one that ends it.
        self.watches_exceptions = False
        self._events: dict[str, int] = {}
        self._shields: dict[str, staticmethod[..., object]] = {}

    def connect(self, level: int) -> None:
        """After disconnect()."""
        has_c_calls = self._c_calls and level == FULL
        names: tuple[str, ...] = _PYTHON_EVENTS + _C_EVENTS if has_c_calls else _PYTHON_EVENTS
        if level == STANDBY:
            names = ("PY_UNWIND",) if self.watches_exceptions else ()
        if not (names and self._is_ours()):
            return
        self._events = {name: getattr(sys.monitoring.events, name) for name in names}
        for name, event in self._events.items():
            # In standby no thread is recorded, whichever callback is used.
            callback = _recorder.CALLBACKS[f"light {name}" if level == LIGHT else name]
            sys.monitoring.register_callback(self._tool, event, callback)
        # While any tool monitors calls, a profiler that a builtin installs is told of that
        # builtin's return, without its call, and the profile module then fails. Profilers are
        # not told about calls through a staticmethod.
        installers = _PROFILER_INSTALLERS if has_c_calls else ()
        self._shields = {name: staticmethod(getattr(sys, name)) for name in installers}
        vars(sys).update(self._shields)
        # It then stays, since removing it during a collection would skip the next callback.
        if level != STANDBY and _recorder.CALLBACKS["gc"] not in gc.callbacks:
            gc.callbacks.append(_recorder.CALLBACKS["gc"])
        sys.monitoring.set_events(self._tool, sum(self._events.values()))

    def disconnect(self) -> None:
        if self._events and self._is_ours():
            sys.monitoring.set_events(self._tool, 0)
            for event in self._events.values():
                sys.monitoring.register_callback(self._tool, event, None)
            self._forget_disabled()
        for name, shield in self._shields.items():
            if getattr(sys, name) is shield:
                setattr(sys, name, shield.__func__)
        self._events, self._shields = {}, {}

    def remove(self) -> None:
        self.disconnect()
        if _recorder.CALLBACKS["gc"] in gc.callbacks:
            gc.callbacks.remove(_recorder.CALLBACKS["gc"])
        if self._is_ours():
            sys.monitoring.free_tool_id(self._tool)

    def _is_ours(self) -> bool:
        return sys.monitoring.get_tool(self._tool) == "distprof"

    def _forget_disabled(self) -> None:
        """restart_events() would do this to every other tool too.

        Python only forgets once it has seen a code object without our events, and setting local
        events makes it look now.
        """
        while _disabled:
            if code := _disabled.popitem()[1]():
                sys.monitoring.set_local_events(self._tool, code, sys.monitoring.events.PY_START)
                sys.monitoring.set_local_events(self._tool, code, 0)


_recorder.configure_light(sys.monitoring.DISABLE, _disabled)
