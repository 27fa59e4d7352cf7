"""Runs the modules that start-up needs straight from their cached bytecode.

They are many and small, so finding and locking each one would take longer than running it.
"""

from __future__ import annotations

import _frozen_importlib as bootstrap
import _frozen_importlib_external as external
import _imp
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

_EVENTS = "capture.monitoring_events" if sys.version_info >= (3, 12) else "capture.profile_events"
# Each comes after those that it imports. One that is missing here is imported as usual.
TO_JOIN = f"""
    layout messages errors capture.file_server capture.plan capture.ticket capture.children
    capture.rank capture.facts capture.after_import capture.call_after capture.deaths
    capture.collectives capture.family capture.loader_workers capture.torch_files
    capture.mark_records capture.torch_callbacks capture.torch_budget capture.torch_keeper
    capture.torch_events capture.demand capture.tool_ids {_EVENTS} capture.hook
    capture.request capture.steps capture.torch_switch capture.director capture.session
"""
TO_ARM = """
    option_values options capture.lean capture.lean_json capture.standby capture.helpers
    capture.job capture.seats capture.recording capture.folder capture.joining capture.arming
"""

_HEADER_BYTES = 16
_MOST_BYTES = 1 << 16  # A longer file fails to unmarshal.


def load(names: str) -> None:
    """Only as Python starts, when no other thread can be importing them."""
    places: dict[str, tuple[str, str, str]] = {}
    for name in names.split():
        full_name = f"distprof.{name}"
        package, _, stem = full_name.rpartition(".")
        if package not in places:
            places[package] = _place_of(package)
        folder, cache, ending = places[package]
        source, cached = f"{folder}/{stem}.py", f"{cache}/{stem}.{ending}"
        if full_name not in sys.modules and (code := _current_code(source, cached)):
            _run(full_name, source, cached, code)


def _place_of(package: str) -> tuple[str, str, str]:
    """Its folder, its bytecode's folder, and how the names there end."""
    folder = sys.modules[package].__path__[0]
    cache, _, name = external.cache_from_source(f"{folder}/name.py").rpartition("/")
    return folder, cache, name.partition(".")[2]


def _current_code(source: str, cached: str) -> CodeType | None:
    """None unless Python would take it as it is. PEP 552 describes the header."""
    try:
        status = os.stat(source)
        descriptor = os.open(cached, os.O_RDONLY)
        try:
            data = os.read(descriptor, _MOST_BYTES)
        finally:
            os.close(descriptor)
        stamp = (int(status.st_mtime) & 0xFFFFFFFF | status.st_size << 32).to_bytes(8, "little")
        if data[:_HEADER_BYTES] != external.MAGIC_NUMBER + bytes(4) + stamp:
            return None
        code: CodeType = marshal.loads(data[_HEADER_BYTES:])
    except (OSError, ValueError, EOFError):
        return None
    # The package may have been moved.
    _imp._fix_co_filename(code, source)  # type: ignore[attr-defined]
    return code


def _run(name: str, source: str, cached: str, code: CodeType) -> None:
    package, _, stem = name.rpartition(".")
    module = type(sys)(name)
    loader = external.SourceFileLoader(name, source)
    spec = bootstrap.ModuleSpec(name, loader, origin=source)
    spec.has_location, spec.cached = True, cached
    vars(module).update(
        __spec__=spec, __loader__=loader, __package__=package, __file__=source, __cached__=cached
    )
    sys.modules[name] = module
    try:
        exec(code, vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    setattr(sys.modules[package], stem, module)
