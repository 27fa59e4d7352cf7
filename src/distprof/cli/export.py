"""distprof export INPUT... -o FILE"""

import argparse
from pathlib import Path
from typing import Any

from distprof import messages, option_values
from distprof.capture import mirror
from distprof.cli.flags import Parser
from distprof.errors import InputError
from distprof.export.summary import print_summary
from distprof.export.writer import write_trace
from distprof.options import BY_NAME, Given, Option, Options
from distprof.timeline import cuts
from distprof.timeline.model import Timeline

_USAGE = "distprof export INPUT... [-o FILE] [--ranks 0,2-3] [--steps A:B] [--last TIME] ..."
_DESCRIPTION = """\
Write a trace from recordings, whether their jobs finished, died or still run.
The filters default to those that the run was made with."""


class _Cuts:
    """Flags only: a variable that chose a run's steps must not cut every later export."""

    ranks = Option("", option_values.ranks, "keep these ranks and their workers", metavar="0,2-3")
    steps = Option(
        "", option_values.step_range, "keep these steps: 10:13 is 10, 11 and 12", metavar="A:B"
    )
    last = Option("", option_values.some_seconds, "keep this much of the end", metavar="TIME")


_CUTS: list[Option[Any]] = [vars(_Cuts)[name] for name in ("ranks", "steps", "last")]


def main(arguments: list[str]) -> int:
    parser = Parser(
        _USAGE,
        _DESCRIPTION,
        (o for o in BY_NAME.values() if o.shapes_export or o.name in ("output_file", "quiet")),
    )
    parser.add_argument(
        "inputs",
        metavar="INPUT",
        nargs="+",
        type=Path,
        help="a recording (a .distprof folder), a trace from torch.profiler, or a folder of them",
    )
    for option in _CUTS:
        parser.add_argument(option.flag, dest=option.flag, metavar=option.metavar, help=option.help)
    given, parsed = parser.parse(arguments)
    ranks, steps, last = (_value_of(option, parsed) for option in _CUTS)
    output = Path(Options(given).output_file)
    if any(output.exists() and path.exists() and output.samefile(path) for path in parsed.inputs):
        parser.error(f"{output} is an input and would be replaced; choose another with -o")

    timeline = Timeline.read(parsed.inputs, output)
    options = Options(given, timeline.recorded_options)
    if timeline.torch_files and (unused := _filters_given(given)):
        messages.warn(f"{unused} applies to recordings only, and not to JSON traces.")
    if timeline.torch_files and (steps or last):
        raise InputError("--steps and --last apply to recordings only, and not to JSON traces.")
    cut = cuts.to_steps(timeline, *steps) if steps else None
    cut = cuts.keep_last(timeline, cut, last) if last else cut or cuts.to_windows(timeline)
    if ranks:
        cut = cuts.keep_ranks(timeline, cut, ranks)
    print_summary(write_trace(timeline, output, options, cut), options.quiet)
    for recording in timeline.recordings:
        mirror.rescue(str(recording), options.stop_timeout)
    return 0


def _value_of(option: Option[Any], parsed: argparse.Namespace) -> Any:
    text = getattr(parsed, option.flag)
    return None if text is None else option.checked(text, option.flag)


def _filters_given(given: Given) -> str:
    options = (BY_NAME[name] for name, value in given.values.items() if value is not None)
    return ", ".join(o.flag for o in options if o.shapes_export and o.name != "max_events")
