"""One process's stream in a recording."""

import contextlib
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence

from distprof.common import layout
from distprof.readers import _reader
from distprof.readers.clock import Clock, ClockPoint
from distprof.readers.functions import Function, function_of, read_functions
from distprof.readers.identity import Identity, Role
from distprof.readers.recording.commands import HELPERS, program_name
from distprof.readers.recording.facts import Facts, RankClaim
from distprof.readers.recording.followed_notes import Namer, Notes, namer_of
from distprof.readers.recording.levels import FOR_EVER
from distprof.readers.recording.memory_history import NO_HISTORY, MemoryHistory
from distprof.readers.recording.memory_notes import KillCount, MemoryReading, history_in
from distprof.readers.recording.present import GpuStamp, Passes, open_operators, open_threads
from distprof.readers.recording.spots import Look, Site, looks_in, site_in
from distprof.readers.recording.stream_files import StreamFiles
from distprof.readers.recording.torch_windows import TorchWindow

_POINTS_OF_A_TAIL = 16
# What to do with the frames that were already running when a process began to be traced.
_INHERITED_TREATMENTS = {
    "startup": _reader.HIDE | _reader.HIDE_CALLEES,  # Python's own start-up.
    "fork": _reader.HIDE,  # The parent's calls, which its own track shows.
}
_FEW_SITES = 2
_RAY_PROGRAM = re.compile(r"/ray/(_private|autoscaler|dashboard)/.*\.py$")


class Stream(Facts):
    def __init__(self, files: StreamFiles, is_tail: bool = False) -> None:
        """Raises _reader.BadInput or ValueError if nothing of it can be read.

        A tail has only what shows where the process is now, and cannot be exported.
        """
        self.is_tail = is_tail
        self.stream = files.stream
        # Calls first: every name that they use is then already in the notes.
        self.calls_path = files.path(layout.CALLS_SUFFIX)
        self.calls = _reader.CallsFile(os.fsencode(self.calls_path), is_tail)
        self._notes_path = os.fsencode(files.path(layout.NOTES_SUFFIX))
        notes = files.notes()
        points = notes.clock_points(_POINTS_OF_A_TAIL if is_tail else sys.maxsize)
        self.clock = Clock([ClockPoint(*point) for point in points])
        super().__init__(files, self.calls, notes)

        self.collectives_path = files.path(layout.COLLECTIVES_SUFFIX)
        progress = self.calls.step_progress
        is_progress_sound = progress[0] <= _reader.LARGEST_COUNT and max(progress) < FOR_EVER
        self.steps_done, self.step_start_ticks, self.last_step_ticks = (
            progress if is_progress_sound else (0, 0, 0)
        )
        self._sites: dict[int, Site | None] = {}
        self.exit_status: int | None = None  # These three are set by exits.assign_exits().
        self.kills_at_exit: KillCount | None = None
        self.may_have_caught_failure = False
        self.collective_thread = 0  # Known once its collectives are read.
        # These four are decided with the whole job in view.
        self.role = Role()
        self.is_root = True
        self.first_stream = self.stream  # Of the same process of the operating system.
        self.step_offset = 0  # So that its steps count on from those of the process's last stream.
        self.has_operators = bool(self.calls.operator_words)  # Or graphs of memory.
        self.losses["damaged_chunks"] += self.calls.damaged_chunks
        self.losses["damaged_notes"] += notes.damaged_notes + (not is_progress_sound)
        self.losses["damaged_notes"] += self.calls.is_closed and notes.has_unlisted_note
        self.losses["incomplete_copies"] += files.lacks_its_end()
        self.losses["truncated_processes"] += files.was_truncated
        stacks = self.calls.open_stacks() if is_tail else []
        operators = self.calls.open_stacks(of_operators=True) if is_tail else []
        self.losses["damaged_chunks"] += sum(is_damaged for *_, is_damaged in stacks + operators)
        stamp = self.calls.last_gpu_stamp() if is_tail else None
        self.last_gpu_stamp = GpuStamp(*stamp) if stamp else None
        reading = self.calls.last_memory_reading() if is_tail else None
        self.memory_reading = MemoryReading(*reading) if reading else None
        named = self._namer(notes)
        self.looks = self._read_looks(named) if is_tail else {}
        self.open_operators = open_operators(operators, named)
        self.open_threads = open_threads(
            stacks, self.calls.last_ticks, named, self.levels, self.clock, self.origin == "api"
        )

    @property
    def start_ns(self) -> int:
        return self.clock.host.to_job(self.clock.start_monotonic_ns)

    @property
    def host_key(self) -> tuple[str, str]:
        return self.host, self.boot_id

    @property
    def is_loader_worker(self) -> bool:
        return self._loader_worker is not None

    @property
    def is_fork_server(self) -> bool:
        is_named = program_name(self.command) == HELPERS["multiprocessing.forkserver"]
        return is_named and self.origin != "fork"

    @property
    def torch_stop_ticks(self) -> int | None:
        """When a stop of torch's profiler began that has not returned."""
        return next(filter(None, (w.stopping_ticks for w in self.torch_windows.values())), None)

    @property
    def has_stopped(self) -> bool:
        return self.calls.has_stopped and not self.torch_stop_ticks

    @property
    def has_open_step(self) -> bool:
        """What follows the last step of a run that ended well is no step."""
        return not self.calls.has_stopped or self.failure is not None

    @property
    def job_mark(self) -> str:
        """The run's id or port. Ranks may know the master's host by different names."""
        return self.rendezvous.rpartition(":")[2]

    @property
    def is_ray_helper(self) -> bool:
        """One of Ray's daemons, or one of its workers that serves no rank."""
        return self.role.kind == "other" and any(map(_RAY_PROGRAM.search, self.command[1:3]))

    @property
    def rank_claim(self) -> RankClaim | None:
        # Of several default groups in turn, the largest is the job's.
        largest = max(reversed(self._torch_claims), key=lambda c: c.world_size, default=None)
        return largest or next(reversed(self.variable_claims), None)

    @property
    def acts_as_rank(self) -> bool:
        """Anything may inherit a rank's variables."""
        return bool(self._torch_claims or self.groups or self.steps_done)

    @property
    def program(self) -> str:
        return program_name(self.command)

    @property
    def end_ns(self) -> int:
        return max(self.start_ns, self.clock.to_ns(self.calls.last_ticks))

    @property
    def passes(self) -> Passes:
        return Passes(*self.calls.passes, self._pass_changes)

    @property
    def shows_shared_limits(self) -> bool:
        """A worker's graphs of the limit and of /dev/shm would only repeat its rank's."""
        return self.role.kind == "rank" or self.is_root

    def memory_history(self) -> MemoryHistory:
        try:
            notes = _reader.NotesFile(self._notes_path)
        except _reader.BadInput:
            return NO_HISTORY  # It was deleted meanwhile.
        history = history_in(notes.memory_notes(), self._namer(notes), self.clock, self.step_offset)
        if self.has_open_step and not self.is_exiting:
            return history
        return history._replace(end="stopped" if self.origin == "api" else "exited")

    def site(self, key: int) -> Site | None:
        """A verdict asks for a few, and an export for all. A job's notes are too large to keep."""
        if key not in self._sites and key in self._site_fields:
            unread = self._site_fields.keys() - self._sites.keys()
            with contextlib.suppress(_reader.BadInput):
                named = self._namer(self.files.notes())
                for each in unread if len(self._sites) >= _FEW_SITES else [key]:
                    self._sites[each] = site_in(self._site_fields[each], named)
        return self._sites.get(key)

    def _namer(self, notes: Notes) -> Namer:
        return namer_of(notes, self._is_inline_program)

    def _read_looks(self, named: Namer) -> dict[int, Look]:
        try:
            return looks_in(*self.calls.last_look(), named)
        except ValueError:
            self.losses["damaged_chunks"] += 1
            return {}

    def may_overlap(self, window: TorchWindow, start_ns: float, stop_ns: float) -> bool:
        to_ns = self.clock.to_ns
        has_ended = window.saved_ticks is not None and to_ns(window.saved_ticks) < start_ns
        return not has_ended and to_ns(window.start_ticks) < stop_ns

    def functions(self) -> list[Function]:
        """Read on demand, since a job may have thousands of processes."""
        try:
            return read_functions(_reader.NotesFile(self._notes_path), self._is_inline_program)
        except _reader.BadInput:
            return [function_of(None)]  # It was deleted meanwhile.

    def replay(
        self, first_ns: int, until_ns: int | None, end_ns: int, is_folded: bool = False
    ) -> _reader.Replay:
        """Raises _reader.BadInput if its file has gone."""
        treatment = _INHERITED_TREATMENTS.get(self.origin, 0) | _reader.FOLD * is_folded
        level_ticks = [ticks for ticks, _ in self.levels.changes]
        return _reader.Replay(
            self.calls, self.clock.pairs(), level_ticks, treatment, first_ns, until_ns, end_ns
        )

    def operators(
        self, first_ns: int, until_ns: int | None, end_ns: int, losses: Counter[str], most: int = 0
    ) -> _reader.TorchTrace:
        """On the job's clock: all, or the `most` longest. Raises _reader.BadInput if gone."""
        replay = self.replay(-FOR_EVER, until_ns, end_ns)
        notes = _reader.NotesFile(self._notes_path)
        operators = _reader.TorchTrace.of_operators(replay, notes, self.pid, first_ns, most)
        losses["damaged_chunks"] += replay.damaged_chunks
        losses["overwritten_chunks"] += replay.overwritten_chunks
        return operators

    def step_starts(self) -> tuple[Sequence[int], Sequence[int]]:
        """Each step's number, without the offset, and its ticks. The last was still open."""
        starts = memoryview(self.calls.steps()).cast("q")
        return starts[::3], starts[1::3]

    def identity(self, functions: list[Function]) -> Identity:
        worker = self._loader_worker
        if worker is None and _is_loader_worker(functions):
            worker = -1
        names = self.label(functions), self.description(functions)
        return Identity(*names, self.role, self.host, self.pid, worker, self.torch_threads)

    def thread_name(self, tid: int) -> str | None:
        return self._thread_names.of(tid, tid == self.pid)

    def lacks_torch_events(self, functions: list[Function]) -> bool:
        """Whether it used torch after a fork had cut it off from torch's profiler."""
        return (
            self._is_fork_without_torch
            and not _is_loader_worker(functions)
            and any(f.category == "c" and f.qualified_name.startswith("torch.") for f in functions)
        )

    def label(self, functions: list[Function]) -> str:
        role = self.role
        attempt = f" attempt {role.attempt + 1}" if role.attempt else ""
        if role.kind == "rank":
            return f"rank {role.rank} ({self.host}){attempt}"
        if role.kind == "worker":
            return f"rank {role.rank} {self.description(functions)}{attempt}"
        description = self.description(functions)
        return f"launcher ({description})" if role.kind == "launcher" else description

    def description(self, functions: list[Function]) -> str:
        if self._loader_worker is not None:
            return f"DataLoader worker {self._loader_worker}"
        if _is_loader_worker(functions):
            return "DataLoader worker"
        program = program_name(self.command)
        if self.origin != "fork":
            return program
        if program.startswith("multiprocessing "):
            return HELPERS["multiprocessing.spawn"]
        return f"{program} (forked)"


def _is_loader_worker(functions: list[Function]) -> bool:
    worker_loop = "_worker_loop", "torch/utils/data/_utils/worker.py"
    return any((each.qualified_name, each.short_file) == worker_loop for each in functions)
