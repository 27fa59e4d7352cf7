"""Finds the recordings and traces that the user's paths stand for."""

from collections.abc import Iterable
from pathlib import Path

from distprof import layout
from distprof.errors import InputError, reason

_DEEPEST_SEARCH = 3  # As in hosts/NAME/runs/trace.distprof.


def find_inputs(paths: Iterable[Path], output: Path | None) -> list[Path]:
    """Each result is a recording's folder or a trace's file. `output` is never among them."""
    found: dict[Path, Path] = {}
    for path in paths:
        try:
            found |= {each.resolve(): each for each in _expand(path, output and output.resolve())}
        except OSError as error:
            raise unreadable(path, error) from None
    return list(found.values())


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {reason(error)}. Check the path and its permissions.")


def _expand(path: Path, output: Path | None) -> list[Path]:
    if not path.is_dir():
        path.stat()
        if layout.is_perfetto_trace(path.name):
            raise InputError(
                f"{path} is in Perfetto's format, which is only for viewing, one file at a time. "
                "Give the recording (a .distprof folder), or a JSON trace."
            )
        return [path]
    found = _recordings_in(path, _DEEPEST_SEARCH) or [
        entry
        for entry in _entries_of(path)
        if entry.name.lower().endswith(layout.JSON_ENDINGS)
        and entry.is_file()
        and entry.resolve() != output
    ]
    if not found:
        raise InputError(
            f"{path} is not a recording, and holds no traces. "
            "Give the .distprof folder that a traced run left beside its trace."
        )
    return found


def _entries_of(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def _recordings_in(folder: Path, depth: int) -> list[Path]:
    """Folders copied from several hosts may have any names."""
    entries = _entries_of(folder)
    if any(e.name == layout.MANIFEST or e.name.endswith(layout.CALLS_SUFFIX) for e in entries):
        return [folder]
    inner = (e for e in entries if depth and e.is_dir() and e.suffix != layout.PREVIOUS_SUFFIX)
    return [recording for entry in inner for recording in _recordings_in(entry, depth - 1)]
