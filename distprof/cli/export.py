"""distprof export [INPUT...] [-o FILE] [--per-rank DIR] [--tables DIR]"""

import contextlib
from collections.abc import Collection
from pathlib import Path

from distprof.capture.storage import mirror
from distprof.cli.default_input import default_input
from distprof.cli.flags import Parser, checked
from distprof.common import messages, option_values
from distprof.common.errors import InputError
from distprof.common.options import BY_NAME, Given, Options
from distprof.export.writer import write_trace
from distprof.model import TorchFile, selections
from distprof.model.trace import Trace
from distprof.reporters.export_summary import (
    about_contents,
    about_ranks_and_clocks,
    print_summary,
    shown_path,
)
from distprof.reporters.losses import about_losses
from distprof.reporters.notices import about_notice

_USAGE = "distprof export [INPUT...] [-o FILE] [--per-rank DIR] [--tables DIR] [--steps A:B] ..."
_DESCRIPTION = """\
Write a trace from recordings, whether their jobs finished, died or still run.
The filters default to those that the run was made with."""


def main(arguments: list[str]) -> int:
    parser = Parser(
        _USAGE,
        _DESCRIPTION,
        (o for o in BY_NAME.values() if o.shapes_export or o.name in ("output_file", "quiet")),
    )
    parser.add_argument(
        "inputs",
        metavar="INPUT",
        nargs="*",
        type=Path,
        help="a recording (a .distprof folder), a trace from torch.profiler, or a folder of them "
        "(default: trace.distprof)",
    )
    parser.add_argument(
        "--per-rank",
        type=Path,
        metavar="DIR",
        help="write a file for each rank, as HolisticTraceAnalysis reads them; "
        "the merged trace is then written only with -o",
    )
    parser.add_argument(
        "--tables",
        type=Path,
        metavar="DIR",
        help="write a Parquet file for each table, such as calls and collectives; "
        "the merged trace is then written only with -o",
    )
    for flag, parse, metavar, kept in (
        ("ranks", option_values.ranks, "0,2-3", "these ranks and their workers"),
        (
            "steps",
            option_values.step_range,
            "A:B",
            "these steps, counted from 0: 10:13 is 10, 11 and 12, "
            "1: is all but the first, and 5 is step 5 alone",
        ),
        ("last", option_values.some_seconds, "TIME", "this much of the end"),
        (
            "between",
            _time_range,
            "A:B",
            "this stretch of time, in seconds from the start of the input, such as 8.1:8.3",
        ),
    ):
        parser.add_argument(
            f"--{flag}",
            dest=f"kept_{flag}",
            type=checked(parse),
            metavar=metavar,
            help=f"keep {kept}",
        )
    given, parsed = parser.parse(arguments)
    inputs = parsed.inputs or [default_input("export", arguments)]
    ranks, steps, last = parsed.kept_ranks, parsed.kept_steps, parsed.kept_last
    between = parsed.kept_between
    if between and last:
        parser.error("--between and --last both choose a time; give one of them")
    output = Path(Options(given).output_file)
    merges = not (parsed.per_rank or parsed.tables) or parsed.output_file is not None
    if merges and _is_input(output, inputs):
        parser.error(f"{output} is an input and would be replaced; choose another with -o")

    trace = Trace.read(inputs, output if merges else None)
    options = Options(given, trace.recorded_options)
    if trace.torch_files and (last or (steps and (merges or parsed.per_rank))):
        raise InputError("--steps and --last apply to recordings only, and not to JSON traces.")
    if trace.torch_files and between and (parsed.tables or parsed.per_rank):
        raise InputError("For JSON traces, --between applies to the merged trace only.")
    if parsed.tables:
        _export_tables(trace, parsed.tables, options, ranks, steps, last, between)
    if unused := _filters_given(given):
        if not (merges or parsed.per_rank):
            messages.warn(f"{unused} does not apply to tables, which have every call.")
        elif trace.torch_files:
            messages.warn(f"{unused} applies to recordings only, and not to JSON traces.")
    if merges or parsed.per_rank:
        trace = trace.select(selections.by_flags(trace, ranks, steps, last, between))
    if parsed.per_rank:
        _export_ranks(trace, parsed.per_rank, options)
    if merges:
        print_summary(write_trace(trace, output, options), options.quiet)
    for recording in trace.recordings:
        mirror.rescue(str(recording), options.stop_timeout)
    return 0


def _time_range(value: object) -> tuple[float, float | None]:
    first, colon, last = str(value).partition(":")
    with contextlib.suppress(ValueError):
        start = option_values.seconds(first) if first.strip() else 0
        stop = option_values.seconds(last) if last.strip() else None
        if colon and (stop is None or stop > start):
            return start, stop
    raise ValueError("a stretch of time, such as 8.1:8.3 for those seconds from the start")


def _is_input(output: Path, inputs: list[Path]) -> bool:
    """In a folder that is given, only an earlier export may be replaced."""
    if not output.is_file():
        return False
    if any(each.exists() and output.samefile(each) for each in inputs):
        return True
    try:
        is_inside = any(each.resolve() in output.resolve().parents for each in inputs)
        return is_inside and not TorchFile(output).is_ours
    except InputError:
        return False  # It is no trace.


def _export_ranks(trace: Trace, folder: Path, options: Options) -> None:
    from distprof.export.per_rank import write_ranks  # It loads NumPy, which takes a while.

    written = write_ranks(trace, folder, options)
    if not options.quiet:
        count = len(written.paths)
        messages.say(f"wrote {count:,} file{'s' * (count != 1)} to {shown_path(folder)}")
    warnings = [
        *map(about_notice, written.input_notices),
        *(warning for each in written.exports for warning in about_contents(each)),
        *map(about_notice, written.folder_notices),
        *(warning for each in written.exports for warning in about_ranks_and_clocks(each)),
        *about_losses(written.losses),
    ]
    for warning in dict.fromkeys(warnings):
        messages.warn(warning)


def _export_tables(
    trace: Trace,
    folder: Path,
    options: Options,
    ranks: Collection[int] | None,
    steps: selections.StepRange | None,
    last: float | None,
    between: tuple[float, float | None] | None,
) -> None:
    from distprof.export.parquet import write_tables  # It loads NumPy, which takes a while.
    from distprof.loading import with_tables

    selection = selections.for_tables(trace, ranks, [steps] if steps else None)
    if last:
        selection = selections.keep_last(trace, selection, last)
    if between:
        selection = selections.keep_between(trace, selection, between)
    paths = write_tables(with_tables(trace, selection), folder)
    if not options.quiet:
        messages.say(f"wrote {len(paths)} tables to {shown_path(folder)}")


def _filters_given(given: Given) -> str:
    options = (BY_NAME[name] for name, value in given.values.items() if value is not None)
    return ", ".join(o.flag for o in options if o.shapes_export and o.name != "max_events")
