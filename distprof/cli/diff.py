"""distprof diff BEFORE AFTER [--json] [--threshold PERCENT]"""

from __future__ import annotations

from pathlib import Path

from distprof.analysis.speed.changes import compare
from distprof.analysis.speed.run_costs import Run
from distprof.cli.flags import Parser, checked
from distprof.cli.report import analyse
from distprof.common import messages, option_values, portable_json
from distprof.common.errors import InputError
from distprof.reporters.diff import about_missing_steps, about_slowdown, diff_json, diff_lines

_USAGE = "distprof diff BEFORE AFTER [--json] [--threshold PERCENT]"
_DESCRIPTION = "Say why a step got slower or faster, and whether that is more than noise."
_TOO_SLOW_STATUS = 3


def main(arguments: list[str]) -> int:
    parser = Parser(_USAGE, _DESCRIPTION, [])
    for name in ("before", "after"):
        parser.add_argument(
            name,
            metavar=name.upper(),
            type=Path,
            help="a recording, a trace, or a folder of traces",
        )
    parser.add_argument("--json", action="store_true", help="print JSON, with every change")
    parser.add_argument(
        "--threshold",
        type=checked(option_values.percent),
        metavar="PERCENT",
        help=f"exit with {_TOO_SLOW_STATUS} if a step got slower by more than this",
    )
    parsed = parser.parse(arguments)[1]
    before, after = (Run(*analyse([path])[:2]) for path in (parsed.before, parsed.after))
    has_threshold = parsed.threshold is not None
    if bool(before.report.steady_steps) != bool(after.report.steady_steps):
        stepless = parsed.after if before.report.steady_steps else parsed.before
        problem = about_missing_steps(stepless, has_threshold)
        if has_threshold:
            raise InputError(problem)
        messages.warn(problem)
    comparison = compare(before, after)
    messages.show(
        [portable_json.dumps(diff_json(comparison))] if parsed.json else diff_lines(comparison)
    )
    if has_threshold and comparison.percent_slower > parsed.threshold:
        messages.say(about_slowdown(comparison, parsed.threshold))
        return _TOO_SLOW_STATUS
    return 0
