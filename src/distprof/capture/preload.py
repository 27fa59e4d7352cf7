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

_EVENTS = "monitoring_events" if sys.version_info >= (3, 12) else "profile_events"
# Each comes after its package and those that it imports. One that is missing here is imported as
# usual. A name that ends with a dot is a package's.
TO_JOIN = f"""
    layout write_signals errors messages capture.lean
    capture.storage. capture.windows. capture.ranks. capture.watching. capture.communication.
    capture.profiler. capture.marking. capture.events.
    capture.storage.file_server capture.windows.plan capture.ticket capture.children
    capture.ranks.rank capture.facts capture.watching.after_import capture.watching.call_after
    capture.watching.deaths capture.communication.collectives capture.storage.family
    capture.storage.shortages capture.watching.worker_exit
    capture.watching.loader_workers capture.profiler.torch_files capture.marking.mark_records
    capture.profiler.torch_callbacks capture.profiler.torch_budget capture.profiler.torch_keeper
    capture.profiler.torch_events capture.windows.demand capture.events.tool_ids
    capture.events.{_EVENTS} capture.events.hook capture.windows.request capture.windows.steps
    capture.profiler.torch_switch capture.windows.director capture.session
"""
TO_ARM = """
    option_values options regular_files capture.lean_json capture.ranks.understudy capture.helpers
    capture.ranks.job capture.ranks.seats capture.storage.recording capture.storage.folder
    capture.ranks.joining capture.arming
"""

_TOP = sys.modules["distprof"].__path__[0]
_HEADER_BYTES = 16
_MOST_BYTES = 1 << 16  # A longer file fails to unmarshal.


def load(names: str) -> None:
    """Only as Python starts, when no other thread can be importing them."""
    places: dict[str, tuple[str, str]] = {}
    for name in names.split():
        package, _, stem = f"distprof.{name}".rpartition(".")
        full_name = f"{package}.{stem}" if stem else package
        folder = _TOP + package.removeprefix("distprof").replace(".", "/")
        if folder not in places:
            places[folder] = _cache_of(folder)
        cache, ending = places[folder]
        stem = stem or "__init__"
        source, cached = f"{folder}/{stem}.py", f"{cache}/{stem}.{ending}"
        if full_name in sys.modules:
            continue
        if code := _current_code(source, cached):
            _run(full_name, source, cached, code)
        else:
            __import__(full_name)


def _cache_of(folder: str) -> tuple[str, str]:
    """The folder of its bytecode, and how the names there end."""
    cache, _, name = external.cache_from_source(f"{folder}/name.py").rpartition("/")
    return cache, name.partition(".")[2]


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
    if source.endswith("/__init__.py"):
        module.__path__ = spec.submodule_search_locations = [source.rpartition("/")[0]]
    vars(module).update(
        __spec__=spec,
        __loader__=loader,
        __package__=spec.parent,
        __file__=source,
        __cached__=cached,
    )
    sys.modules[name] = module
    try:
        exec(code, vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    setattr(sys.modules[package], stem, module)
