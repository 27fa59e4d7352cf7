"""Writes a trace as one file, within max_events."""

import itertools
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from distprof.common import portable_json
from distprof.common.notices import UnmatchedFiles, UnmatchedFunctions
from distprof.common.options import Options
from distprof.common.version import VERSION
from distprof.export import contents, destination
from distprof.export.encoder import TraceEncoder, estimate
from distprof.export.progress import Progress
from distprof.export.tracks import TraceProcess
from distprof.model import FOR_EVER, EventCosts, history_as_json, native, selections
from distprof.model.export_result import ExportResult
from distprof.model.memory import condensed
from distprof.model.trace import Trace

_FOLD_NS = 1_000_000
_SLICES_PER_READING = 100
_LARGE_SLICES = 750_000  # 70 MB of JSON or more.


def write_trace(trace: Trace, path: Path, options: Options) -> ExportResult:
    selection = trace.selection
    origin_ns = max(trace.start_ns, selection.start_ns)
    most_slices, work = estimate(trace)
    needs_count = 0 < options.max_events < most_slices
    shortest_kept_ns = 0
    with (
        destination.writing(path) as write,
        Progress(work * (1 + needs_count), options.quiet) as progress,
    ):
        output = native.Output(
            write,
            origin_ns=origin_ns,
            min_call_ns=round(options.min_duration * 1000),
            fold_ns=0 if options.all_slices else _FOLD_NS,
            max_stack_depth=options.max_stack_depth,
            scratch_folder=destination.scratch_folder(path),
        )
        encoder = TraceEncoder(trace, options, output, progress)
        if needs_count:
            processes = max(len(trace.streams) + len(trace.torch_files), 1)
            output.begin_counting(
                options.max_events, options.max_events // processes // _SLICES_PER_READING
            )
            encoder.feed()
            shortest_kept_ns = output.end_counting()
        losses = encoder.feed()

        for length_ns, start_ns, pid, tid, is_pause in output.hidden_calls():
            # With that filter, C calls are hidden too, and they are their callers' time.
            if is_pause or not options.ignore_c_function:
                stretches = encoder.tracks.processes[pid].hidden_calls.setdefault(tid, set())
                stretches.add((start_ns, start_ns + length_ns, is_pause))
        counts = output.counts()
        slices, unfinished_slices = counts.pop("slices"), counts.pop("unfinished_slices")
        named_losses = dict(sorted((losses + Counter(counts)).items()))
        summary = _summary(trace, selection, origin_ns, encoder, named_losses)
        output.finish(encoder.tracks.names(output), portable_json.dumps(summary).encode())

    if selection.streams and not encoder.treatments.has_included_any:
        encoder.notices.append(UnmatchedFiles(tuple(options.include_files)))
    if unmatched := contents.unmatched_functions(trace, options.log_funcs):
        encoder.notices.append(UnmatchedFunctions(tuple(unmatched)))
    return ExportResult(
        path=path,
        recordings=trace.recordings,
        size_bytes=path.stat().st_size,
        slices=slices,
        unfinished_slices=unfinished_slices,
        process_count=sum(not process.is_device for process in encoder.tracks.processes.values()),
        rank_count=len(
            {p.role.rank for p in encoder.tracks.processes.values() if p.role.kind == "rank"}
        ),
        missing_ranks=trace.missing_ranks,
        world_size=trace.world_size,
        turned_off_count=len(encoder.turned_off),
        clock_errors=_clock_errors(trace),
        losses=named_losses,
        shortest_kept_ns=shortest_kept_ns,
        steps_if_large=contents.steps_in(trace) if slices >= _LARGE_SLICES else range(0),
        is_chosen_part=selection.is_chosen,
        input_notices=trace.notices,
        selection_notices=selection.notices,
        content_notices=encoder.notices,
    )


def _clock_errors(trace: Trace, at_worst: bool = False) -> dict[str, float | None]:
    """Hosts with the same name are numbered."""
    hosts = {process.host_key: process.clock.host for process in trace.streams}
    errors: dict[str, float | None] = {}
    for (name, _), clock in hosts.items():
        names = itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2)))
        error_ns = clock.worst_error_ns if at_worst else clock.error_ns
        error = None if error_ns is None else round(error_ns / 1e9, 9)
        errors[next(each for each in names if each not in errors)] = error
    return errors


def _summary(
    trace: Trace,
    selection: selections.Selection,
    origin_ns: int,
    encoder: TraceEncoder,
    losses: dict[str, int],
) -> dict[str, object]:
    from_ns, until_ns = selections.complete_span(trace, selection)
    has_gap = until_ns < (selection.stop_ns or FOR_EVER)
    return {
        "version": VERSION,
        "start_unix_ns": origin_ns,
        "complete_from_ns": from_ns - origin_ns if from_ns > origin_ns else None,
        "complete_until_ns": until_ns - origin_ns if has_gap else None,
        "processes": [_entry_of(each, origin_ns) for each in encoder.tracks.processes.values()],
        "world_size": trace.stated_world_size,
        "missing_ranks": trace.missing_ranks,
        "clock_error_seconds": _clock_errors(trace),
        "worst_clock_error_seconds": _clock_errors(trace, at_worst=True),
        "turned_off": sorted(encoder.turned_off),
        "own_files": sorted(encoder.own_files),
        "generators": sorted(encoder.generators),
        "losses": losses,
    }


def _entry_of(process: TraceProcess, origin_ns: int) -> dict[str, object]:
    """distprof/readers/json_traces/summaries.py reads it back."""

    def if_several(count: int, times: Iterable[int]) -> list[int] | None:
        return [time - origin_ns for time in times] if count > 1 else None

    role, windows, starts = process.role, sorted(process.windows), sorted(process.profiler_starts)
    hidden = [
        {
            "tid": tid,
            "bounds_ns": [time - origin_ns for each in own for time in each[:2]],
            "pauses": [index for index, (_, _, is_pause) in enumerate(own) if is_pause],
        }
        for tid, own in sorted((tid, sorted(own)) for tid, own in process.hidden_calls.items())
    ]
    costs = EventCosts.typical([*itertools.chain(*process.event_costs.values())])
    memory = condensed(process.memory.values())
    optional = {
        "from_torch": process.is_from_torch or None,
        "attempt": role.attempt + 1 if role.attempt else None,
        "owner": process.owner,
        "loader_worker": process.loader_worker,
        "torch_threads": process.torch_threads and process.torch_threads._asdict(),
        "windows_ns": if_several(len(windows), itertools.chain(*windows)),
        "profiler_starts_ns": if_several(len(starts), starts),
        "hidden_calls": hidden or None,
        "event_costs_ns": costs._asdict() if any(costs) else None,
        "memory": history_as_json(memory, origin_ns) if memory.periods else None,
    }
    return {
        "pid": process.pid,
        "name": process.name,
        "host": process.host,
        "real_pid": process.real_pid,
        "role": "device" if process.is_device else role.kind,
        "rank": role.rank if role.rank >= 0 else None,
    } | {key: value for key, value in optional.items() if value is not None}
