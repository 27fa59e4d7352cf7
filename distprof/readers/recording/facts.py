"""What a process noted about itself, gathered from the facts in its notes."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from distprof.common import layout, rank_sets
from distprof.readers import _reader
from distprof.readers.event_costs import EventCosts
from distprof.readers.functions import decode_text
from distprof.readers.identity import TorchThreads
from distprof.readers.recording import fact_numbers as number
from distprof.readers.recording.commands import INLINE_PROGRAM, program_name
from distprof.readers.recording.followed_notes import Notes
from distprof.readers.recording.levels import Levels
from distprof.readers.recording.memory_notes import KillCount
from distprof.readers.recording.present import DeviceFault, Making
from distprof.readers.recording.spots import Failure
from distprof.readers.recording.stream_files import StreamFiles
from distprof.readers.recording.thread_names import ThreadNames
from distprof.readers.recording.torch_windows import TorchWindow


class RankClaim(NamedTuple):
    source: str  # "torch", or the launcher's variable.
    rank: int
    world_size: int

    @property
    def is_from_torch(self) -> bool:
        return self.source == "torch"


class Group(NamedTuple):
    name: str
    generation: int  # Names come again after destroy_process_group.
    description: str
    own_index: int
    size: int
    first_sequence: int
    ranks_text: str

    def ranks(self) -> tuple[int, ...]:
        return _ranks_of(self.ranks_text, self.size)


@functools.lru_cache(maxsize=256)
def _ranks_of(text: str, size: int) -> tuple[int, ...]:
    return tuple(rank_sets.from_text(text) or range(size))


class Facts:
    def __init__(self, files: StreamFiles, calls: _reader.CallsFile, notes: Notes) -> None:
        self.files = files  # Its paths may last only as long as it does.
        self.host = self.boot_id = self.parent_stream = self.origin = ""
        self.pid = 0
        self.command: list[str] = []
        self.groups: dict[int, Group] = {}
        self.rendezvous = ""
        self.restart_count = 0
        self.is_launcher = self.is_exiting = self.trains = False
        self.has_program = True  # Python found its script or module, and began to run it.
        self.levels = Levels()
        self.failure: Failure | None = None
        self.lost_batch: Failure | None = None
        self._context: Failure | None = None  # These two are of the exception that is noted next.
        self._lines: Sequence[str] = ()
        self.makings: list[Making] = []
        self._pass_changes: list[tuple[int, int, int]] = []
        self._site_fields: dict[int, Sequence[str]] = {}
        self.device_fault: DeviceFault | None = None
        self.pid_namespace = ""
        self.child_exits: list[tuple[int, int, int | None]] = []  # Pid, status and monotonic ns.
        self.kill_counts: list[KillCount] = []
        self.flight_notes: dict[int, tuple[int, int]] = {}  # A sequence, and how many were open.
        self.variable_claims: list[RankClaim] = []
        self._torch_claims: list[RankClaim] = []
        self._loader_worker: int | None = None
        self._is_fork_without_torch = False
        self.event_costs: list[EventCosts] = []
        self.torch_threads: TorchThreads | None = None
        self.torch_windows: dict[int, TorchWindow] = {}
        self._thread_names = ThreadNames(calls)
        self.losses = Counter(calls.losses)
        for fact in notes.facts():
            try:
                self._learn(*decode_text(fact).split("\0"))
            except (ValueError, KeyError, IndexError):
                self.losses["damaged_notes"] += 1

    @property
    def _is_inline_program(self) -> bool:
        return program_name(self.command) == INLINE_PROGRAM

    def _take_failure(self, fields: Sequence[str]) -> Failure:
        lines, self._lines = self._lines, ()
        return Failure.from_fields(fields, lines, self._is_inline_program)

    def _learn(self, topic: str, *fields: str) -> None:
        match topic:
            case "process":
                self.host, self.boot_id, pid, self.parent_stream, self.origin, *self.command = (
                    fields
                )
                self.pid = number.pid(pid)
            case "rank":
                claim = RankClaim(fields[0], number.rank(fields[1]), number.rank(fields[2]))
                (self._torch_claims if claim.is_from_torch else self.variable_claims).append(claim)
            case "rendezvous":
                self.rendezvous, self.restart_count = fields[0], number.count(fields[1])
            case "site":
                self._site_fields[int(fields[0])] = fields[1:5]
            case "lines":
                self._lines = fields
            case "context":
                self._context = self._take_failure(fields)
            case "exception":
                failure = self._take_failure(fields)._replace(context=self._context)
                self.failure, self._context = self.failure or failure, None
            case "lost_batch":
                self.lost_batch = self._take_failure(fields)
            case "making":
                ticks, name, index, size, backend, ranks = fields[:6]
                sizes = number.rank(index), number.rank(size)
                _ranks_of(ranks, 0)  # Damage shows here.
                self.makings.append(Making(number.ticks(ticks), name, *sizes, backend, ranks))
            case "passes":
                step, forward, backward = map(number.count, fields[:3])
                self._pass_changes.append((step, forward, backward))
            case "device_fault":
                device, code = map(number.count, fields[1:3])
                self.device_fault = DeviceFault(number.ticks(fields[0]), device, code, fields[3])
            case "recovered":
                self.failure = None
            case "child_exit":
                seen_ns = int(fields[2]) if fields[2:] else None
                ended = number.pid(fields[0]), number.exit_status(fields[1]), seen_ns
                self.child_exits.append(ended)
            case "oom_kills":
                figures = int(fields[0]), number.count(fields[1]), number.ticks(fields[2])
                self.kill_counts.append(KillCount(*figures))
            case "pid_namespace":
                self.pid_namespace = fields[0]
            case "flight":
                self.flight_notes[int(fields[0])] = number.count(fields[1]), number.count(fields[2])
            case "torch_stopping":
                self.torch_windows[int(fields[0])].stopping_ticks = number.ticks(fields[1])
            case "torch_stopped":
                self.torch_windows[int(fields[0])].stopping_ticks = None
            case _ if topic in Levels.TOPICS:
                self.levels.learn(topic, fields)
            case "event_costs":
                costs = dict(field.split("=") for field in fields)
                self.event_costs.append(EventCosts.from_mapping(costs))
            case "torch_threads":
                self.torch_threads = TorchThreads(*(number.count(fields[n]) for n in range(3)))
            case "trains":
                self.trains = True
            case "exiting":
                self.is_exiting = True
            case "no_program":
                self.has_program = False
            case "launcher":
                self.is_launcher = True
            case "loader_worker":
                self._loader_worker = number.count(fields[0])
            case "group":
                key, name, generation, description, _, index, size, sequence, ranks = fields[:9]
                numbers = number.rank(index), number.rank(size), number.count(sequence)
                group = Group(name, number.count(generation), description, *numbers, ranks)
                group.ranks()  # Damage shows here.
                self.groups[int(key)] = group
            case "thread":
                self._thread_names.learn(int(fields[0]), fields[1], int(fields[2]))
            case "loss":
                self.losses[fields[0]] += 1
            case "torch_opened":
                window = number.count(fields[0])
                path = self.files.recording / layout.torch_window(self.files.stream, window)
                self.torch_windows[window] = TorchWindow(path, number.ticks(fields[1]))
            case "torch_forked":
                self._is_fork_without_torch = True
            case "torch_synchronized":
                self.torch_windows[int(fields[0])].synchronized_ticks = number.ticks(fields[1])
            case "torch_saved":
                self.torch_windows[int(fields[0])].saved_ticks = number.ticks(fields[1])
