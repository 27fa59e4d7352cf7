"""Feeds a trace, one process at a time, to the native encoder."""

from collections import Counter
from collections.abc import Hashable

from distprof.common.notices import Notice, RecordingCouldNotGrow, TorchEventsLost, WindowLoss
from distprof.common.options import Options
from distprof.export.filters import Treatments
from distprof.export.progress import Progress
from distprof.export.tracks import TraceProcess, Tracks
from distprof.model import (
    BOOKKEEPING_PIDS,
    FOR_EVER,
    Stream,
    TorchFile,
    TorchWindow,
    encode_text,
    generators_of,
    native,
    own_files_of,
    processes_in,
    selections,
)
from distprof.model.memory import condensed
from distprof.model.torch_windows import PlacedWindow, read_window
from distprof.model.trace import Trace

_NEVER_NS = 2**62 - 1

# Progress is counted in chunks. These say how much of torch's output takes about as long as one.
_TORCH_BYTES_PER_CHUNK = 32_000
_TORCH_EVENTS_PER_CHUNK = 100
_SMALLEST_TORCH_EVENT_BYTES = 50


class TraceEncoder:
    def __init__(
        self,
        trace: Trace,
        options: Options,
        output: native.Output,
        progress: Progress,
    ) -> None:
        self.tracks = Tracks()
        self.notices: list[Notice] = []  # A second pass repeats them.
        self.turned_off: set[str] = set()
        self.own_files: set[str] = set()
        self.generators: set[str] = set()
        self._timeline = trace
        self._selection = trace.selection
        self._file_span = trace.selection.span or (0, _NEVER_NS)  # What is kept of JSON traces.
        self._has_ranks = trace.world_size > 0
        self.treatments = Treatments(options)
        self._max_events = options.max_events
        self._output = output
        self._progress = progress
        self._losses: Counter[str] = Counter()
        self._pids: dict[Hashable, int] = {}  # By the source of a member of a group.
        # By rank: the key of the rows of its last file of torch's, and when that file ends.
        self._latest_files: dict[int | None, tuple[Hashable, int]] = {}

    def feed(self) -> Counter[str]:
        """One pass over everything. Returns the losses that the encoder does not count."""
        self._losses = self._timeline.input_losses.copy()
        for process in self._timeline.streams:
            try:
                if selected := self._selection.streams.get(process.stream):
                    self._feed_process(process, selected)
            except native.BadInput:
                self._losses[process.files.loss_if_unreadable()] += 1
        for stream, owner in self._timeline.owner_streams.items():
            if stream in self._pids and owner in self._pids:
                self.tracks.processes[self._pids[stream]].owner = self._pids[owner]
        self._latest_files.clear()
        self._output.limit(self._file_span[0], self._selection.stop_ns)
        for file in self._timeline.torch_files:
            if self._selection.ranks is None or file.rank in self._selection.ranks:
                self._feed_torch_file(file)
        if table := self._timeline.aligned_collectives:
            from distprof.export.collectives import feed_collectives

            feed_collectives(table, self._pids, self._selection, self._output)
        return self._losses

    def _feed_process(self, process: Stream, selected: selections.StreamSelection) -> None:
        self._losses += process.losses
        if process.is_launcher:
            return  # It recorded no calls.
        functions = process.functions()
        self.own_files.update(each.short_file for each in functions if each.is_own)
        self.generators.update(
            encode_text(each.label).decode()
            for each in functions
            if each.is_generator and not each.is_distprofs
        )
        # A process keeps its row through exec, and through a stop and a start.
        target = self.tracks.process(process.first_stream, str(process.pid), "")
        identity = process.identity(functions)
        target.name, _, target.role, target.host, target.real_pid = identity[:5]
        target.loader_worker, target.torch_threads = identity.loader_worker, identity.torch_threads
        target.windows.update(selections.windows_of(process, selected))
        target.event_costs[process.stream] = process.event_costs
        if process.stream not in target.memory:
            target.memory[process.stream] = condensed([process.memory_history()])
        self._pids[process.stream] = target.pid
        # Ray's helpers poll all the time, and would outweigh the ranks.
        is_aside = process.role.kind == "launcher" or (self._has_ranks and process.is_ray_helper)
        treat = self.treatments.in_launcher if is_aside else self.treatments.of
        target.name_lookups.append(process.thread_name)
        if error_number := process.calls.storage_errno % 2**31:
            self.notices.append(RecordingCouldNotGrow(error_number))
        if process.lacks_torch_events(functions):
            self._lose("forks_without_torch_events", target)

        first_ns, stop_ns = selected.spans[0][0], selected.spans[-1][1]
        until_ns = None if stop_ns == FOR_EVER else stop_ns
        self._output.limit(first_ns, until_ns)
        end_ns = min(process.end_ns, stop_ns)
        export = native.ProcessExport(self._output, end_ns)
        operators = None
        if process.has_operators:
            operators = process.operators(
                first_ns, until_ns, end_ns, self._losses, self._max_events
            )
            self._losses["over_max_events"] += operators.left_out_events
            export.add_operators(operators, target.pid)
            self._losses["damaged_arguments"] += operators.repaired_events
        windows = process.torch_windows.values()
        if chosen := [each for each in windows if process.may_overlap(each, first_ns, stop_ns)]:
            self._add_torch_windows(export, process, chosen, operators, target, (first_ns, end_ns))

        sampled_spans = selections.sampled_spans(process, selected)
        off = selections.turned_off(process, selected)
        self.turned_off.update(function.label for function in off)
        sampled = set(functions[1:] if selected.is_absent else off)
        replay = process.replay(first_ns, until_ns, end_ns, is_folded=is_aside)
        if not is_aside:
            start_ns = selections.windows_of(process, selected)[0][0]
            export.add_readings(replay, target.pid, start_ns, process.shows_shared_limits)
        export.add_calls(
            replay,
            target.pid,
            [
                (f.category, encode_text(f.label), treat(f) | native.SHOW_SAMPLES * (f in sampled))
                for f in functions
            ],
            selected.tick_spans,
            process.step_offset,
            process.has_open_step,
            sampled_spans,
            self._progress.advance,
        )
        export.finish()

    def _add_torch_windows(
        self,
        export: native.ProcessExport,
        process: Stream,
        windows: list[TorchWindow],
        operators: native.TorchTrace | None,
        target: TraceProcess,
        span: tuple[int, int],
    ) -> None:
        # These need NumPy, which most exports do not.
        from distprof.export.kernel_arguments import KernelArguments
        from distprof.model.events import Events
        from distprof.model.launches import missed_launches

        arguments = KernelArguments(process, operators)
        for window in windows:
            placed = (
                "torch_windows_left_out" if window.is_left_out else read_window(process, window)
            )
            if isinstance(placed, str):
                self._lose(placed, target)
                continue
            target.profiler_starts.add(process.clock.to_ns(window.start_ticks))
            if _is_cut_short(process, window, placed):
                self._lose("gpu_windows_cut_short", target)
            events = Events.of(placed.events, placed.clocks)
            self._losses["missed_kernels"] += len(missed_launches(events, *span))
            if window.additions.clock:  # In format 1, torch recorded the operators itself.
                arguments.add_to(events)
            targets = self.tracks.place_torch(placed.events, target.pid, target)
            export.add_torch(placed.events, targets, placed.clocks, True)
            self._count_torch(placed.events)

    def _feed_torch_file(self, file: TorchFile) -> None:
        events = file.trace()
        owner = "" if file.rank is None else f"rank {file.rank}"
        export = native.ProcessExport(self._output, min(self._file_span[1], _NEVER_NS))
        key, start_ns = self._rows_for(file)
        targets = self.tracks.place_torch(events, key, owner)
        pairs = zip(events.tracks(), targets, strict=True)
        # The last is CUPTI's own overhead.
        rows = {t[0]: pid for (pid, _, _), t in pairs if t and pid != "-1"}
        self._describe(file, rows, start_ns)
        self.own_files |= own_files_of(file) or set()
        self.generators |= generators_of(file)
        export.add_torch(events, targets, [file.clock], False)
        export.finish()
        self._count_torch(events)
        for pid in file.communicating_pids:
            self._pids[file.path, pid] = self.tracks.process((key, pid), pid, owner).pid

    def _rows_for(self, file: TorchFile) -> tuple[Hashable, int]:
        """Their key, and its start. Runs of torch's profiler in turn share their rank's rows."""
        events = file.trace()
        pairs = zip(events.tracks(), events.track_spans(), strict=True)
        spans = {track: span for track, span in pairs if track[0] not in BOOKKEEPING_PIDS}
        first_ns = file.base_ns + min((first for first, _ in spans.values()), default=0)
        if file.is_ours:
            return file.path, first_ns
        key, earlier_end_ns = self._latest_files.get(file.rank, (file.path, first_ns))
        key = key if earlier_end_ns <= first_ns else file.path
        ends = (last for (_, _, is_device), (_, last) in spans.items() if not is_device)
        self._latest_files[file.rank] = key, file.base_ns + max(ends, default=0)
        return key, first_ns

    def _describe(self, file: TorchFile, rows: dict[int, str], start_ns: int) -> None:
        """`rows` holds the file's own pid for each of the trace's."""
        listed = processes_in(file)
        by_pid = {pid: each for each in listed for pid in each.pids}
        whole = next((each for each in listed if not each.pids), None)
        new_pids = {old: new for new, old in rows.items()}
        for new, old in rows.items():
            if not (known := by_pid.get(old, whole)):
                continue
            row, identity = self.tracks.processes[new], known.identity
            row.role, row.is_from_torch = identity.role, not known.is_ours
            row.profiler_starts.update(known.profiler_starts or [start_ns])
            if known.pid and old != known.pid:
                row.owner = new_pids.get(known.pid)  # It is a device.
            elif known.pid:
                row.owner, row.loader_worker = new_pids.get(known.owner_pid), identity.loader_worker
                row.torch_threads = identity.torch_threads
                first_ns, stop_ns = self._file_span
                row.windows.update(
                    (max(start, first_ns), min(stop, stop_ns))
                    for start, stop in known.windows
                    if stop >= first_ns and start <= stop_ns
                )
                row.hidden_calls = {
                    tid: {each for each in own if first_ns <= each[0] and each[1] <= stop_ns}
                    for tid, own in known.hidden_calls.items()
                }
                row.event_costs[old], row.memory[old] = known.event_costs, known.memory

    def _lose(self, kind: WindowLoss, process: TraceProcess) -> None:
        self._losses[kind] += 1
        if kind != "torch_windows_damaged":  # Damage is told with the rest.
            self.notices.append(TorchEventsLost(kind, process.name))

    def _count_torch(self, events: native.TorchTrace) -> None:
        self._losses["repaired_torch_events"] += events.repaired_events
        self._losses["unreadable_torch_events"] += events.unreadable_events
        self._progress.advance(events.event_count / _TORCH_EVENTS_PER_CHUNK)


def _is_cut_short(process: Stream, window: TorchWindow, placed: PlacedWindow) -> bool:
    if window.additions.is_cut_short or window.synchronized_ticks is None:
        return window.additions.is_cut_short
    # Our own last call into CUDA must be there. One millisecond allows for clock error.
    last_ns, (known_ns, known_ticks) = placed.events.last_runtime_call_ns(), placed.to_ticks[-1]
    earlier_ns = (known_ticks - window.synchronized_ticks) * process.clock.ns_per_tick
    return last_ns is None or last_ns < known_ns - earlier_ns - 1e6


def estimate(trace: Trace) -> tuple[int, float]:
    """An upper bound on the slices, and the work of one pass."""
    windows = [w.path for process in trace.streams for w in process.torch_windows.values()]
    torch_bytes = sum(path.stat().st_size for path in windows if path.is_file())
    torch_events = sum(file.event_count for file in trace.torch_files)
    calls = sum(process.calls.used_words // 2 for process in trace.streams)
    chunks = sum(process.calls.chunk_count for process in trace.streams)
    # Each may have a slice for its wait too.
    calls += 2 * len(trace.aligned_collectives.rows) if trace.aligned_collectives else 0
    return (
        calls + torch_bytes // _SMALLEST_TORCH_EVENT_BYTES + torch_events,
        chunks + torch_bytes / _TORCH_BYTES_PER_CHUNK + torch_events / _TORCH_EVENTS_PER_CHUNK,
    )
