"""The message that ends a run: where the trace is, what it lacks, and how to open it."""

import shlex
from pathlib import Path

from distprof import messages
from distprof.export.writer import Result

# Data that is gone for good. These are warnings, so `quiet` keeps them.
_LOST = {
    "overwritten_calls": "the oldest {calls} were overwritten. Raise buffer_size to keep more.",
    "overwritten_chunks": "the job overwrote {count} blocks of its oldest calls while they were "
    "being read. Raise buffer_size to keep more.",
    "unrecorded_calls": "{calls} found no room among so many threads. Raise buffer_size.",
    "lost_collectives": "{count} of the oldest collectives are lost. Raise buffer_size.",
    "deleted_processes": "{count} of the oldest child processes were deleted to make room for "
    "newer ones. Raise buffer_size to keep more.",
    "dropped_notes": "{count} names or notes found no room, so some calls show as (unknown).",
    "unreadable_torch_events": "{count} of torch's events could not be read.",
    "unreadable_processes": "the files of {count} of the processes could not be read.",
    "incomplete_copies": "the last moments of {count} of the processes were not copied from their "
    "hosts. Run `distprof export` on those hosts to fetch them.",
    "damaged_chunks": "{count} blocks of calls were damaged.",
    "damaged_notes": "{count} of the recording's notes were damaged, so names may be missing.",
}
_REPAIRS = ("missing_exits", "missing_entries", "unmatched_exits")
_FEW_STEPS = 3
_MANY_STEPS = 20  # Beyond these, start-up is unlikely to be most of the trace.


def shown_path(path: Path) -> str:
    try:
        return str(path.absolute().relative_to(Path.cwd()))
    except (OSError, ValueError):
        return str(path)


def export_command(recording: Path, output: Path) -> str:
    return shlex.join(["distprof", "export", shown_path(recording), "-o", shown_path(output)])


def report_command(recordings: list[Path]) -> str:
    return shlex.join(["distprof", "report", *map(shown_path, recordings)])


def print_summary(result: Result, quiet: bool) -> None:
    if not quiet:
        contents = _counted(result.slices, "slice", "slices")
        if result.rank_count > 1:
            contents += f" from {result.rank_count} ranks"
        elif result.process_count > 1:
            contents += f" from {result.process_count} processes"
        messages.say(f"wrote {shown_path(result.path)} ({_size(result.size_bytes)}, {contents})")
    print_caveats(result, quiet)
    if not quiet:
        if advice := _how_to_shrink(result):
            messages.say(advice)
        command = shlex.join(["distprof", "view", shown_path(result.path)])
        messages.say(f"to open it: {command} (or load it at https://ui.perfetto.dev)")


def print_caveats(result: Result, quiet: bool) -> None:
    for warning in result.warnings:
        messages.warn(warning)
    warn_of_losses(result.losses)
    if not quiet:
        errors = [error for error in result.clock_errors.values() if error is not None]
        if len(errors) > 1:
            bound = _duration(round(max(errors) * 1e9))
            messages.say(f"aligned the clocks of {len(errors)} hosts to within {bound}")
        for line in _left_out(result):
            messages.say(line)


def warn_of_losses(losses: dict[str, int]) -> None:
    for name, template in _LOST.items():
        if count := losses.get(name):
            calls = _counted(count, "call", "calls")
            messages.warn(template.format(count=f"{count:,}", calls=calls))


def _how_to_shrink(result: Result) -> str:
    steps = result.steps_if_large
    if 1 < len(steps) <= _MANY_STEPS and steps[0] == 0:
        what, chosen = "without start-up, which is in step 0", "1:"
    elif len(steps) > _FEW_STEPS:
        what, chosen = f"of {_FEW_STEPS} steps", f"{steps[-_FEW_STEPS]}:{steps.stop}"
    else:
        return ""
    words = [*map(shown_path, result.recordings), "-o", shown_path(result.path), "--steps", chosen]
    command = shlex.join(["distprof", "export", *words])
    return f"for a smaller trace {what}: {command} (or trace with --steps {chosen})"


def _left_out(result: Result) -> list[str]:
    lines, flags = [], []
    if count := result.losses.get("folded_slices"):
        slices = _counted(count, "slice", "slices")
        lines.append(f"left out {slices} of detail inside imports, torch.compile and launchers")
        flags.append("--all-slices")
    if count := result.losses.get("over_max_events"):
        limit = f", of up to {_duration(result.shortest_kept_ns)}" * (
            result.shortest_kept_ns < 1e18
        )
        lines.append(f"left out the {count:,} shortest slices{limit}, to stay within max_events")
        flags.append("--max-events 0")
    if flags and len(result.recordings) == 1:
        command = export_command(result.recordings[0], result.path)
        lines.append(f"to keep them: {command} {' '.join(flags)}")
    if count := result.turned_off_count:
        functions = _counted(count, "short function", "short functions")
        lines.append(f"light mode turned off {functions}; the trace's distprof.turned_off has them")
    if count := result.losses.get("filtered_calls"):
        lines.append(f"the filters left out {_counted(count, 'call', 'calls')}")
    if count := sum(result.losses.get(name, 0) for name in _REPAIRS):
        lines.append(f"repaired {_counted(count, 'call', 'calls')} with a missing start or end")
    return lines


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def _size(size_bytes: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.1f} {unit}"
    return f"{size_bytes / 1e3:.1f} kB"


def _duration(duration_ns: int) -> str:
    for unit, scale in (("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if duration_ns >= scale:
            return f"{duration_ns / scale:.1f} {unit}"
    return f"{duration_ns} ns"
