"""A recording, as the run that writes to it holds it."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from distprof import layout
from distprof.capture import _recorder, helpers
from distprof.capture.job import Member
from distprof.capture.plan import Plan
from distprof.capture.seats import Seat
from distprof.capture.ticket import Ticket
from distprof.options import Options


def manifest_of(path: Path) -> dict[str, Any] | None:
    """None if the folder is not a recording."""
    try:
        manifest = dict(json.loads((path / layout.MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return manifest if {"distprof_format", "id"} <= manifest.keys() else None


def id_of(path: Path) -> str | None:
    manifest = manifest_of(path)
    return str(manifest["id"]) if manifest else None


class Recording:
    def __init__(
        self, path: Path, output: Path, recording_id: str, options: Options, lock: int | None = None
    ) -> None:
        """`lock` is a descriptor that locks the manifest."""
        self.path = path
        self.output = output
        self.id = recording_id
        self.seat: Seat | None = None  # Only in a distributed job.
        self.ticket = Ticket(
            str(path),
            recording_id,
            buffer_bytes=options.buffer_size,
            stop_timeout=options.stop_timeout,
            c_calls=not options.ignore_c_function,
            plan=Plan.of(options),
            follow_children=options.follow_children,
            local_dir=options.local_dir,
        )
        self._lock = lock
        self._member: Member | None = None
        self._seat_lock: _recorder.HeldLock | None = None
        self._pid = os.getpid()

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def take_seat(self, member: Member, folder: Path) -> None:
        """`folder` is where the recording is now, which at first is a draft."""
        seat = Seat.new(member, self.path, self.output)
        self._seat_lock = seat.take(folder)
        self._member, self.seat, self.ticket.seat_id = member, seat, seat.id

    def reopen(self) -> bool:
        """False if another run has replaced the recording."""
        try:
            if id_of(self.path) != self.id:
                return False
            if self._member:
                self.take_seat(self._member, self.path)
            else:
                Path(self.ticket.open_marker).touch(0o600)
        except OSError:
            return False
        return True

    def stand_by(self) -> None:
        """From now until settle(), the trace is seen to even if this process is killed."""
        if self.seat and self._save_seat():
            seat_file = str(self.path / layout.seat_file(self.seat.id))
            arguments = str(self.path), self.id, self.seat.id
            helpers.start_standby(self.ticket.open_marker, seat_file, *arguments)

    def leave(self, stop_monotonic_ns: int) -> None:
        if self.seat and self._pid == os.getpid():
            self.seat.stop_monotonic_ns = stop_monotonic_ns
            self._save_seat()
            self.ticket.close()

    def settle(self) -> None:
        if self.seat and self._seat_lock and self._pid == os.getpid():
            self.seat.is_settled = True
            self._save_seat()
            self._seat_lock.release()

    def _save_seat(self) -> bool:
        with contextlib.suppress(OSError):  # Whoever writes the trace reports a missing recording.
            if self.seat and self.ticket.is_reachable() and id_of(self.path) == self.id:
                self.seat.save(self.path)
                return True
        return False
