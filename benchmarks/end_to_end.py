"""From the command line to a finished JSON file, for fib(29), with the slowest and fastest run."""

import sys
from pathlib import Path

import tools
from figures import extremes, ratios
from processes import seconds_and_megabytes

_N, _CALLS = 29, 1_664_079
_SCRIPT = Path(__file__).with_name("fib.py")
_COMMANDS = {
    tools.Distprof: ["-m", "distprof", "--quiet", "-o"],
    # Its default ring holds a million events, and would drop the rest.
    tools.VizTracer: ["-m", "viztracer", "--quiet", "--tracer_entries", "2000000", "-o"],
    tools.Trace0: ["-m", "trace0", "run", "--format", "json", "--output"],
}


def _run(tool, output):
    output.unlink(missing_ok=True)
    costs = seconds_and_megabytes(sys.executable, *_COMMANDS[tool], output, _SCRIPT, str(_N))
    # trace0 writes a call as two events, and names both.
    is_paired = tool is tools.Trace0
    calls = tools.count_in(output, rb'"name": ?"fib\b(?!\.)') // (1 + is_paired)
    if calls != _CALLS and not tool.may_drop:
        raise SystemExit(f"{tool.name} recorded {calls:,} of {_CALLS:,} calls")
    return *costs, calls


def rows(folder, rounds):
    runs = {tool: [] for tool in _COMMANDS if tool.is_installed()}
    for _ in range(rounds):
        for tool, results in runs.items():
            results.append(_run(tool, folder / f"{tool.name}-fib.json"))
    table = []
    for tool, results in runs.items():
        seconds, megabytes, calls = zip(*results, strict=True)
        speedups = ratios(seconds, [result[0] for result in runs[tools.Distprof]])
        table.append(
            {
                "tool": tool.name,
                "calls in the file": extremes(calls, 0),
                "seconds": extremes(seconds, 2),
                "largest process, MB": round(max(megabytes)),
                "of distprof's time": extremes(speedups, 1),
            }
        )
    return table
