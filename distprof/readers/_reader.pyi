from collections.abc import Buffer, Callable, Mapping, Sequence
from typing import Literal, TypeAlias

_ClockPairs: TypeAlias = Sequence[tuple[int, int]]
_TrackKind: TypeAlias = Literal[
    "thread", "side_lane", "deep_calls", "collectives", "steps", "sampled", "task"
]

FORMAT_VERSION: int
LARGEST_COUNT: int
MOST_COLLECTIVES: int
GPU_PARTS: list[str]
OPERATIONS: list[str]
END_SOURCES: list[str]

# How calls of a function are exported; see Treatment in csrc/reader/decode/sink.h.
HIDE: int
HIDE_CALLEES: int
FOLD: int
EXCLUDE: int
FOLLOW_CALLER: int
IGNORE_FILTERS: int
PLUMBING: int
SHOW_SAMPLES: int

# A thread's id, whether it is sampled, its last ticks, its open calls, the ticks of recent entries
# by name id, and any damage.
OpenStack: TypeAlias = tuple[
    int, bool, int, list[tuple[int, int, bool]], dict[int, tuple[int, int]], bool
]

class BadInput(Exception): ...
class NewerFormat(BadInput): ...

def check_collectives(records: bytes, /) -> bytes:
    """A byte for each: 0 if it disagrees with its checksum."""

class OpenFile:
    descriptor: int
    def __init__(self, path: bytes) -> None: ...

class CallsFile:
    last_ticks: int
    used_words: int
    operator_words: int
    chunk_count: int
    damaged_chunks: int
    has_stopped: bool
    is_closed: bool  # None of its files changes any more. Format 1 does not say.
    storage_errno: int
    gap_ticks: int
    heartbeat_ticks: int
    newest_collective_slot: int
    unfinished_collectives: int
    losses: dict[str, int]
    step_progress: tuple[int, int, int]  # Steps done, this one's start, and the last one's ticks.
    def __init__(self, path: bytes, only_open: bool, /) -> None: ...
    def steps(self) -> bytes:
        """Each step's number, start ticks and core wait, in 64 bits. The last was still open."""

    def gpu_parts(self) -> bytes:
        """GpuPart in csrc/reader/decode/gpu_parts.h."""

    def last_memory_reading(
        self,
    ) -> tuple[int, int, int, int, int, int, int, int, bool, list[tuple[int, int, int]]] | None:
        """It may raise BadInput."""

    def memory_graphs(
        self, clock: Sequence[tuple[int, int]], first_ns: int, end_ns: int, with_shared: bool, /
    ) -> list[tuple[bytes, bytes]]:
        """As ChosenEvents.memory_points. It may raise BadInput."""

    def last_look(self) -> tuple[int, bytes]:
        """Its ticks and text. It may raise BadInput."""

    @property
    def passes(self) -> tuple[int, int]: ...
    def last_gpu_stamp(self) -> tuple[int, int, int, str] | None:
        """The host's and device's ticks, the step and the part. It may raise BadInput."""

    def thread_ids(self) -> set[int]: ...
    def thread_names(self) -> list[tuple[int, bool, int, bytes]]:
        """A thread's id, whether the name is only the kernel's, when it was noted, and the name."""

    def first_retirement_ticks(self) -> int: ...
    def open_stacks(self, of_operators: bool = False) -> list[OpenStack]:
        """An open call is a name id, its start ticks, and whether it was inherited."""

class NotesFile:
    damaged_notes: int
    has_unlisted_note: bool
    def __init__(self, path: bytes, /) -> None: ...
    def names(self) -> list[tuple[int, int, bytes] | None]:
        """Kind, line and texts, in order of id from 1. A lost one is None."""

    def name(self, name_id: int, /) -> tuple[int, int, bytes] | None: ...
    def clock_points(self, most: int, /) -> list[tuple[int, int, int, int]]:
        """Ticks, monotonic ns, realtime ns, and the error in ticks. At most twice `most`."""

    def facts(self) -> list[bytes]: ...
    def memory_notes(self) -> list[bytes]: ...

class CommunicationKernel:
    """See csrc/reader/decode/torch/communication_kernels.h."""

    start_ns: int
    end_ns: int
    launch_ns: int
    call_start_ns: int
    pid: str
    tid: str
    call_name: str
    arguments: str
    call_arguments: str

class ChosenEvents:
    """See csrc/reader/decode/torch/chosen_events.h. Bytes hold a 64-bit integer for each event."""

    def span(self) -> tuple[int, int]: ...
    def feed(
        self, sink: Aggregate | CallRows | CallsWithin | OperatorStarts, tids: Sequence[int], /
    ) -> None:
        """As calls. A label's name id is its index plus 1, and `tids` are by track."""

    def contain(self, text: str, /) -> bytes:
        """A byte for each: whether its arguments have that text."""

    def memory_points(
        self, ticks_to_ns: _ClockPairs | None, first_ns: int, end_ns: int, /
    ) -> list[tuple[bytes, bytes]]:
        """Each graph's name and Points. With a clock, also those that the recorder added."""

    def times(self, at_end: bool, /) -> bytes: ...
    def integers(self, quoted_key: str, /) -> bytes:
        """The argument of that name, or -1."""

    def write(
        self,
        labels: Sequence[tuple[str, str]],
        base_ns: int,
        last_flow_id: int,
        write: Callable[[memoryview], object],
        /,
    ) -> int:
        """See csrc/reader/export/torch_json.h."""

class TorchTrace:
    """Its times are nanoseconds from base_ns."""

    base_ns: int
    is_cut_short: bool
    event_count: int
    repaired_events: int
    unreadable_events: int
    left_out_events: int
    span_ns: tuple[int, int]  # Without torch's marks for the start and end of its own run.
    fingerprint: bytes  # Of the first few events.
    def __init__(
        self, read: Callable[[], bytes], check_size: Callable[[int], None] | None = None
    ) -> None:
        """`read` gives the text's next piece, or nothing at its end.

        `check_size` is told how many bytes the events take so far, and may raise.
        """

    @staticmethod
    def of_operators(
        replay: Replay, notes: NotesFile, pid: int, first_ns: int, most: int, /
    ) -> TorchTrace:
        """See csrc/reader/decode/torch/operator_decoder.h. Raises BadInput."""

    def __buffer__(self, flags: int, /) -> memoryview:
        """Each Event of csrc/reader/decode/torch/torch_trace.h, in place."""

    def surroundings(self) -> str:
        """The text before and after the list of events."""

    def size_bytes(self) -> int: ...
    def first_ns(self) -> int | None: ...
    def track_spans(self) -> list[tuple[int, int]]: ...
    def last_runtime_call_ns(self) -> int | None: ...
    def tracks(self) -> list[tuple[str, str, bool]]:
        """The pid, the tid, and whether the track is on a device."""

    def metadata(self) -> list[tuple[str, str, str, str]]:
        """The pid, tid, name and JSON arguments of each metadata event."""

    def labels(self) -> list[tuple[str, str]]:
        """A category and a name."""

    def choose(self, indexes: Buffer, clocks: Sequence[_ClockPairs], /) -> ChosenEvents: ...
    def arguments(self, indexes: Sequence[int], /) -> list[bytes]: ...
    def clock_anchors(self) -> list[tuple[int, int]]: ...
    def communication_kernels(self) -> list[CommunicationKernel]: ...
    def amend_arguments(self, indexes: Sequence[int], members: Sequence[str], /) -> None:
        """Each event gets those members of a JSON object, and loses its own External id."""

    def restore_names(self, names: dict[int, bytes], /) -> None: ...

class Replay:
    """One pass over a stream's calls. See csrc/reader/decode/replay.h."""

    damaged_chunks: int
    overwritten_chunks: int
    def __init__(
        self,
        calls: CallsFile,
        clock: _ClockPairs,
        level_ticks: Sequence[int],
        inherited_treatment: int,
        first_ns: int,
        until_ns: int | None,
        end_ns: int,
        /,
    ) -> None: ...
    def feed(
        self, sink: Aggregate | CallRows | CallsWithin | MarkRows | OperatorStarts, /
    ) -> None: ...

class OperatorStarts:
    """See csrc/reader/aggregate/operator_starts.h."""

class Aggregate:
    """See csrc/reader/aggregate/aggregate.h, which also has the layout of the bytes."""

    steady_calls_by_thread: dict[int, int]
    def __init__(
        self,
        span: tuple[int, int],
        steady: tuple[int, int],
        covered_ns: int,
        has_tree: bool,
        instant_name: str,
        /,
    ) -> None: ...
    def add_functions(self, classes: bytes, by_name_id: Sequence[int], /) -> None: ...
    def set_hidden_calls(self, by_thread: dict[int, list[tuple[int, int, bool]]], /) -> None: ...
    def set_call_costs(self, by_function: Sequence[int], /) -> None: ...
    def set_operators(self, starts: OperatorStarts, cost_ns: int, /) -> None: ...
    def take_overheads(self) -> dict[int, bytes]: ...
    def totals(self) -> bytes: ...
    def tree(self) -> bytes: ...
    def segments(self) -> dict[int, bytes]: ...
    def instants(self) -> list[tuple[int, bytes]]: ...
    def take_spans(self) -> tuple[memoryview, list[bytes]]:
        """The rows and names of csrc/reader/aggregate/span_rows.h."""

class LongestPaths:
    """See csrc/reader/aggregate/longest_paths.h. An edge is two 32-bit numbers of nodes."""

    def __init__(self, node_count: int, edges: bytes, /) -> None: ...
    def run(self, lengths: Buffer, times: Buffer, /) -> None: ...

class CallRows:
    """See csrc/reader/aggregate/call_rows.h."""

    def __init__(
        self, treatments: bytes, first_ns: int, starts: tuple[int, int], expected_rows: int, /
    ) -> None: ...
    def take_columns(self) -> tuple[memoryview, ...]:
        """Start, duration, self time, name id, thread, depth, and whether it is unfinished."""

class CallsWithin:
    """See csrc/reader/aggregate/calls_within.h, which also has the layout of the bytes."""

    def __init__(self, stretches: bytes, /) -> None: ...
    def set_functions(self, functions: bytes, /) -> None: ...
    def sums(self) -> bytes: ...

class MarkRows:
    """See csrc/reader/aggregate/mark_rows.h."""

    def __init__(self, clock: _ClockPairs, /) -> None: ...
    def rows(self) -> bytes: ...
    def texts(self) -> list[bytes]: ...

class Output:
    def __init__(
        self,
        write: Callable[[memoryview], object],
        origin_ns: int,
        min_call_ns: int,
        fold_ns: int,
        max_stack_depth: int | None,
        scratch_folder: bytes | None = None,
    ) -> None:
        """With a scratch folder it writes Perfetto's packets, and otherwise JSON."""

    def limit(self, first_ns: int, until_ns: int | None, /) -> None:
        """Of what is added from now on, only this stretch is written."""

    def begin_counting(self, limit: int, most_readings: int, /) -> None:
        """Until end_counting(), slices are measured and not written."""

    def end_counting(self) -> int:
        """From now on only the longest are written. Returns the shortest duration kept, in ns."""

    def add_collectives(
        self, columns: Mapping[str, object], group_arguments: Sequence[bytes], /
    ) -> None:
        """See csrc/reader/export/collective_export.h."""

    def hidden_calls(self) -> list[tuple[int, int, int, int, bool]]:
        """The longest stretches in distprof's own calls. See encoding/hidden_calls.h."""

    def counts(self) -> dict[str, int]: ...
    def used_tracks(
        self,
    ) -> list[tuple[int, int, int, _TrackKind, int, bytes]]:
        """The pid, tid, owning thread's tid, kind, number among that kind, and task's name."""

    def finish(self, names: Sequence[tuple[int, int | None, bytes]], summary: bytes, /) -> None:
        """`names` holds a pid, a tid or None for the process, and a name, in display order."""

class ProcessExport:
    def __init__(self, output: Output, end_ns: int, /) -> None: ...
    def add_torch(
        self,
        trace: TorchTrace,
        targets: Sequence[tuple[int, int] | None],
        clocks: Sequence[_ClockPairs],
        has_calls: bool,
        /,
    ) -> None:
        """`targets` holds a pid and tid for each track. Times pass through each clock in turn."""

    def add_operators(self, operators: TorchTrace, pid: int, /) -> None: ...
    def add_readings(
        self, replay: Replay, pid: int, first_ns: int, with_shared: bool, /
    ) -> None: ...
    def add_calls(
        self,
        replay: Replay,
        pid: int,
        functions: Sequence[tuple[str, bytes, int]],
        step_spans: Sequence[tuple[int, int]],
        step_offset: int,
        shows_open_step: bool,
        sampled_spans: Sequence[tuple[int, int]],
        advance: Callable[[int], object],
        /,
    ) -> None:
        """`functions` holds a category, name and treatment by name id. `advance` counts chunks.

        See StreamView in csrc/reader/export/stream_view.h for the rest.
        """

    def finish(self) -> None: ...
