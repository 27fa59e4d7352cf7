"""The ids and names of the trace's processes and threads.

Real ids are kept where they are unique and Perfetto can hold them. The rest are made up.
"""

import itertools
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from distprof.model import (
    EventCosts,
    MemoryHistory,
    Role,
    TorchThreads,
    decode_text,
    encode_text,
    metadata_names,
    native,
)

_LARGEST_LINUX_ID = 2**22
_FIRST_MADE_UP_ID = 5_000_000
_FIRST_KINDS = ("steps", "GPU", "collectives")

# torch's marks for the start and end of its own run.
_TORCH_BOOKKEEPING = {"Spans", "Traces", ""}


@dataclass
class TraceProcess:
    pid: int
    name: str
    host: str | None = None
    real_pid: int | None = None
    role: Role = field(default_factory=Role)
    is_device: bool = False
    is_from_torch: bool = False  # From a trace that torch.profiler wrote on its own.
    owner: int | None = None  # The pid of the process that it works for.
    loader_worker: int | None = None
    torch_threads: TorchThreads | None = None
    windows: set[tuple[int, int]] = field(default_factory=set)
    profiler_starts: set[int] = field(default_factory=set)
    hidden_calls: dict[int, set[tuple[int, int, bool]]] = field(default_factory=dict)  # By tid.
    event_costs: dict[str, list[EventCosts]] = field(default_factory=dict)  # By source.
    memory: dict[str, MemoryHistory] = field(default_factory=dict)  # Likewise.
    thread_names: dict[int, str] = field(default_factory=dict)
    name_lookups: list[Callable[[int], str | None]] = field(default_factory=list)

    def thread_name(self, tid: int) -> str:
        recorded = (lookup(tid) for lookup in reversed(self.name_lookups))
        return next(filter(None, recorded), None) or self.thread_names.get(tid) or "thread"


def _usable_id(text: str) -> int | None:
    is_usable = text.isascii() and text.isdecimal() and len(text) < 10
    return int(text) if is_usable and 0 < int(text) <= _LARGEST_LINUX_ID else None


class Tracks:
    def __init__(self) -> None:
        self.processes: dict[int, TraceProcess] = {}
        self._by_key: dict[Hashable, TraceProcess] = {}
        self._made_up_tids: dict[tuple[int, str], int] = {}
        self._made_up_ids = itertools.count(_FIRST_MADE_UP_ID)

    def process(self, key: Hashable, real_pid: str, name: str) -> TraceProcess:
        if key not in self._by_key:
            pid = _usable_id(real_pid)
            if pid is None or pid in self.processes:
                pid = next(self._made_up_ids)
            self._by_key[key] = self.processes[pid] = TraceProcess(pid, name)
        return self._by_key[key]

    def place_torch(
        self, trace: native.TorchTrace, key: Hashable, owner: TraceProcess | str
    ) -> list[tuple[int, int] | None]:
        """Where each of torch's tracks goes. `owner` is the recorded process, or a name."""
        names = metadata_names(trace)
        owner_name = owner if isinstance(owner, str) else owner.name
        targets: list[tuple[int, int] | None] = []
        for pid, tid, is_device in trace.tracks():
            if pid in _TORCH_BOOKKEEPING:
                targets.append(None)
                continue
            if is_device:
                name = names.get((pid, None), "")
                name = name if re.search(r"\bGPU \d+$", name) else f"{owner_name} GPU {pid}".strip()
                process = self.process((key, "device", pid), "", name)
                process.is_device = True
                process.owner = None if isinstance(owner, str) else owner.pid
            elif isinstance(owner, TraceProcess) and pid == str(owner.real_pid):
                process = owner
            else:
                name = names.get((pid, None)) or "torch profiler"
                process = self.process((key, pid), pid, f"{owner_name} {name}".strip())
            track_tid = _usable_id(tid) or self._made_up_tid(process.pid, tid)
            default_name = f"stream {tid}" if is_device else f"thread {tid}"
            name = names.get((pid, tid)) or default_name
            # Perfetto shows the id itself.
            process.thread_names[track_tid] = re.sub(r"^thread \d+ \((.+)\)$", r"\1", name)
            targets.append((process.pid, track_tid))
        return targets

    def _made_up_tid(self, pid: int, tid: str) -> int:
        if (pid, tid) not in self._made_up_tids:
            self._made_up_tids[pid, tid] = next(self._made_up_ids)
        return self._made_up_tids[pid, tid]

    def names(self, output: native.Output) -> list[tuple[int, int | None, bytes]]:
        """Of the processes and then the threads, in the order in which to show them."""
        names: list[tuple[int, int | None, bytes]] = [
            (process.pid, None, encode_text(process.name)) for process in self.processes.values()
        ]
        # The main thread comes before the others, and a thread's other tracks follow it.
        tracks = sorted(
            output.used_tracks(),
            key=lambda t: (*(t[3] != kind for kind in _FIRST_KINDS), t[2] != t[0], t[2], t[1]),
        )
        for pid, tid, owner_tid, kind, number, task_name in tracks:
            name = self.processes[pid].thread_name(owner_tid)
            if kind == "side_lane":
                name = name.removesuffix(" ranges")
                name += " ranges" if number == 1 else f" ranges ({number})"
            elif kind == "deep_calls":
                name += f" deeper calls ({number})"
            elif kind == "sampled":
                name += " sampled"
            elif kind == "task":
                name = decode_text(task_name)
            elif kind != "thread":
                name = kind if number == 1 else f"{kind} ({number})"
            names.append((pid, tid, encode_text(name)))
        return names
