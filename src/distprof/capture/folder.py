"""Creates a recording's folder, without mixing with, taking over or deleting anything else.

A recording is live while its manifest is locked, while a rank holds a seat in it, or while it is
open and any process that wrote to it is alive. The kernel drops a lock when its holder dies.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from distprof import layout, messages
from distprof.capture import _recorder, seats
from distprof.capture.job import Member
from distprof.capture.recording import Recording, id_of
from distprof.errors import InputError, OutputError, reason
from distprof.options import Options

_MOST_NAMES_TRIED = 10_000


def create(options: Options, member: Member | None = None) -> Recording:
    """Make the recording for the output file, or for a numbered name if a job is using that."""
    wanted = Path(options.output_file)
    stem, ending = layout.split_trace_name(wanted.name)
    numbered = (f"{stem}-{number}" for number in range(2, _MOST_NAMES_TRIED))
    for name in itertools.chain([stem], numbered):
        path, output = wanted.with_name(name + layout.SUFFIX), wanted.with_name(name + ending)
        try:
            recording = _create_at(path, output, options, member) if _make_way(path) else None
        except OutputError:
            raise
        except OSError as error:
            raise OutputError(
                f"Cannot create the recording {path}: {reason(error)}. Choose another output file."
            ) from None
        if recording:
            if output != wanted:
                messages.warn(f"a running job is using {wanted}, so this one writes {output}.")
            return recording
    raise OutputError(f"Running jobs are using {wanted}. Choose another output file.")


@contextlib.contextmanager
def reading(path: Path, recording_id: str) -> Iterator[Path]:
    """Find a recording, which a later run may have set aside, and keep it in place meanwhile."""
    for candidate in (path, _previous(path)):
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                stack.enter_context(_try_lock(candidate / layout.MANIFEST, fcntl.LOCK_SH))
            if id_of(candidate) == recording_id:
                yield candidate
                return
    raise InputError(f"The recording {path} was deleted or replaced. Save before the next run.")


def _previous(path: Path) -> Path:
    return path.with_name(path.name + layout.PREVIOUS_SUFFIX)


@contextlib.contextmanager
def _try_lock(path: Path, kind: int = fcntl.LOCK_EX) -> Iterator[bool | None]:
    """Whether the lock was had; None on a file system without locks."""
    with path.open("r+b") as file:
        try:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
            is_locked: bool | None = os.path.samestat(os.fstat(file.fileno()), path.stat())
        except (BlockingIOError, FileNotFoundError):
            is_locked = False
        except OSError:
            is_locked = None
        yield is_locked


def _open_marker_of(path: Path) -> Path:
    return path / layout.open_marker(id_of(path) or "")


def has_live_writer(path: Path) -> bool:
    if any(seats.live(path)):
        return True
    if not _open_marker_of(path).exists():
        return False
    for calls in path.glob("*" + layout.CALLS_SUFFIX):
        with _try_lock(calls) as is_locked:
            if not is_locked:
                return True
    return False


def _check_is_recording(path: Path) -> None:
    # Asked twice, because another run's recording may appear between the first two tests.
    if id_of(path) is None and os.path.lexists(path) and id_of(path) is None:
        raise OutputError(
            f"{path} is in the way, and it is not a distprof recording. "
            "Move it, or choose another output file."
        )


def _make_way(path: Path) -> bool:
    """Set a finished recording aside. False if it is live."""
    with contextlib.suppress(OSError):
        path.rmdir()  # Only if it is empty.
    if not os.path.lexists(path):
        return True
    try:
        _check_is_recording(path)
        with _try_lock(path / layout.MANIFEST) as is_locked:
            if is_locked is False or has_live_writer(path):
                return False
            _delete(_previous(path))
            for marker in path.glob(layout.open_marker("*")):
                if layout.is_recording_file(marker.name):
                    marker.unlink(missing_ok=True)
            path.rename(_previous(path))
    except FileNotFoundError:
        return False  # Another run has just set it aside.
    return True


def _delete(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.rmdir()
    _check_is_recording(path)
    if path.is_symlink():
        path.unlink()
    elif path.exists():
        for entry in path.iterdir():
            # Hidden files are left by file managers and NFS.
            if entry.is_dir() or not (layout.is_recording_file(entry.name) or entry.name[0] == "."):
                raise OutputError(
                    f"{path} is due to be replaced, but it holds {entry.name}, which distprof "
                    "did not write. Move that, or choose another output file."
                )
        shutil.rmtree(path)


def _create_at(
    path: Path, output: Path, options: Options, member: Member | None
) -> Recording | None:
    """None if another run got there first. The folder appears whole and locked, or not at all."""
    recording_id = os.urandom(8).hex()
    manifest = {
        "distprof_format": _recorder.FORMAT_VERSION,
        "id": recording_id,
        "options": options.export_values(),
    }
    if options.local_dir:
        manifest["local_dir"] = options.local_dir
    manifest["instead_of"] = layout.split_trace_name(Path(options.output_file).name)[0]
    if member:
        manifest["job"] = member.job
    draft = path.with_name(f".distprof-{recording_id}.tmp")
    draft.mkdir(0o700)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(shutil.rmtree, draft, ignore_errors=True)
        lock = os.open(draft / layout.MANIFEST, os.O_RDWR | os.O_CREAT, 0o600)
        on_failure.callback(os.close, lock)
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_SH)
        with open(lock, "w", closefd=False) as file:
            json.dump(manifest, file, indent=2)
        # NFS is slow to notice a new file, and quick to notice a changed one.
        (draft / layout.REQUEST).touch(0o600)
        recording = Recording(path, output, recording_id, options, lock)
        if member:
            recording.take_seat(member, draft)
        else:
            (draft / layout.open_marker(recording_id)).touch(0o600)
        try:
            draft.rename(path)
        except OSError:
            if path.is_dir():
                return None
            raise
        on_failure.pop_all()
    return recording
