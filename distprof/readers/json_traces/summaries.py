"""What a JSON trace says of its processes, in the `distprof` object that an export writes."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from distprof.common import rank_sets
from distprof.readers.event_costs import EventCosts
from distprof.readers.identity import Identity, Role, TorchThreads
from distprof.readers.json_traces.memory import history_from_json
from distprof.readers.json_traces.torch_file import TorchFile
from distprof.readers.recording.levels import FOR_EVER, Spans
from distprof.readers.recording.memory_history import NO_HISTORY, MemoryHistory

_Entry = dict[str, Any]
# A stretch in distprof's own code: its start, its end, and whether it is a pause.
HiddenCall = tuple[int, int, bool]


@dataclass(frozen=True)
class ListedProcess:
    identity: Identity
    is_ours: bool  # Or torch.profiler recorded it on its own.
    pid: str = ""  # In the file.
    pids: frozenset[str] = frozenset()  # With its devices'. If there are none, the whole file.
    owner_pid: str = ""
    windows: Spans = field(default_factory=list)  # Only if there are several.
    profiler_starts: list[int] = field(default_factory=list)  # Likewise.
    hidden_calls: dict[int, list[HiddenCall]] = field(default_factory=dict)  # By tid.
    event_costs: list[EventCosts] = field(default_factory=list)
    memory: MemoryHistory = NO_HISTORY


def processes_in(file: TorchFile) -> list[ListedProcess]:
    entries = file.summary.get("processes")
    if not isinstance(entries, list):
        role = Role() if file.rank is None else Role("rank", file.rank)
        name = file.path.name if file.rank is None else f"rank {file.rank}"
        return [ListedProcess(Identity(name, name, role), file.is_ours)]
    entries = [entry for entry in entries if isinstance(entry, dict)]
    ours = [entry for entry in entries if not entry.get("from_torch")]
    devices = [entry for entry in ours if entry.get("role") == "device"]
    found = [
        _our_process(file, entry, devices)
        for entry in ours
        if entry.get("role") in ("rank", "worker", "other", "launcher")
    ]
    torchs = _torch_ranks(file, [entry for entry in entries if entry.get("from_torch")])
    return [*torchs, *(_with_owner(each, found) for each in found)]


def own_files_of(file: TorchFile) -> set[str] | None:
    files = file.summary.get("own_files")
    return set(map(str, files)) if isinstance(files, list) else None


def generators_of(file: TorchFile) -> set[str]:
    """The names of their slices."""
    names = file.summary.get("generators")
    return set(map(str, names)) if isinstance(names, list) else set()


def _torch_ranks(file: TorchFile, entries: list[_Entry]) -> list[ListedProcess]:
    """Of torch's own traces, which an export has merged."""
    by_rank = defaultdict(list)
    for entry in entries:
        by_rank[_role_of(entry).rank].append(entry)
    found = []
    for rank, own in by_rank.items():
        name, role = (file.path.name, Role()) if rank < 0 else (f"rank {rank}", Role("rank", rank))
        pids = frozenset(str(entry.get("pid")) for entry in own)
        starts = sorted({time for e in own for time in _times(file, e.get("profiler_starts_ns"))})
        found.append(ListedProcess(Identity(name, name, role), False, "", pids, "", [], starts))
    return found


# Where a key is missing, names serve, since they are all that version 0.1 wrote.


def _our_process(file: TorchFile, entry: _Entry, devices: list[_Entry]) -> ListedProcess:
    name, pid = str(entry.get("name")), str(entry.get("pid"))
    description = re.sub(r"^rank \d+ | attempt \d+$", "", name)
    worker = _count(entry.get("loader_worker"))
    if worker is None and (named := re.match(r"DataLoader worker(?: (\d{1,9}))?", description)):
        worker = int(named[1] or -1)
    host, real_pid = str(entry.get("host") or ""), _count(entry.get("real_pid"))
    own_devices = (
        str(each.get("pid"))
        for each in devices
        if str(each.get("owner")) == pid
        or ("owner" not in each and str(each.get("name")).startswith(f"{name} GPU"))
    )
    return ListedProcess(
        Identity(name, description, _role_of(entry), host, real_pid or -1, worker, _threads(entry)),
        True,
        pid,
        frozenset([pid, *own_devices]),
        str(entry.get("owner", "")),
        _spans(file, entry.get("windows_ns")),
        _times(file, entry.get("profiler_starts_ns")),
        _hidden_calls(file, entry.get("hidden_calls")),
        _event_costs(entry.get("event_costs_ns")),
        history_from_json(entry.get("memory"), file.base_ns),
    )


def _threads(entry: _Entry) -> TorchThreads | None:
    given = entry.get("torch_threads")
    counts = (
        [_count(given.get(key)) or 0 for key in TorchThreads._fields]
        if isinstance(given, dict)
        else []
    )
    return TorchThreads(*counts) if counts else None


def _hidden_calls(file: TorchFile, threads: object) -> dict[int, list[HiddenCall]]:
    return {
        tid: _with_pauses(_spans(file, each.get("bounds_ns")), each.get("pauses"))
        for each in (threads if isinstance(threads, list) else [])
        if isinstance(each, dict) and (tid := _count(each.get("tid")) or 0) > 0
    }


def _with_pauses(spans: Spans, indexes: object) -> list[HiddenCall]:
    pauses = set(map(_count, indexes)) if isinstance(indexes, list) else set()
    return [(*span, index in pauses) for index, span in enumerate(spans)]


def _event_costs(costs: object) -> list[EventCosts]:
    try:
        return [EventCosts.from_mapping(costs)] if isinstance(costs, dict) else []
    except ValueError:
        return []


def _with_owner(process: ListedProcess, others: list[ListedProcess]) -> ListedProcess:
    role = process.identity.role
    if process.owner_pid or (role.kind != "worker" and process.identity.loader_worker is None):
        return process
    owners = (
        each.pid
        for each in others
        if each.identity.role[1:3] == role[1:3] and each.identity.role.kind in ("rank", "other")
        if each.identity.loader_worker is None
    )
    return replace(process, owner_pid=next(owners, ""))


def _role_of(entry: _Entry) -> Role:
    kind, rank = entry.get("role"), entry.get("rank")
    named = re.search(r" attempt (\d{1,9})$", str(entry.get("name")))
    attempt = _count(entry.get("attempt")) or (int(named[1]) if named else 1)
    rank = rank if isinstance(rank, int) and 0 <= rank <= rank_sets.MOST_RANKS else -1
    return Role(
        kind if kind == "launcher" or (kind in ("rank", "worker") and rank >= 0) else "other",
        rank,
        max(attempt - 1, 0),
    )


def _count(value: object) -> int | None:
    return value if isinstance(value, int) and -1 <= value < 2**31 else None


def _times(file: TorchFile, offsets_ns: object) -> list[int]:
    """In the job's time, and in order."""
    listed = offsets_ns if isinstance(offsets_ns, list) else []
    times = (file.base_ns + each for each in listed if isinstance(each, int))
    return sorted(time for time in times if 0 <= time < FOR_EVER)


def _spans(file: TorchFile, bounds_ns: object) -> Spans:
    bounds = _times(file, bounds_ns)
    return list(zip(bounds[::2], bounds[1::2], strict=False))
