"""Runs distprof beside its peers, and prints Markdown tables. See docs/performance.md."""

import argparse
import platform
import tempfile
from pathlib import Path

import blame
import collectives
import end_to_end
import long_run
import modes
import per_call
import report_scale
import start_up
import status
import torch_report

_BENCHMARKS = {
    "per-call": (per_call, 41),
    "modes": (modes, 41),
    "end-to-end": (end_to_end, 5),
    "collectives": (collectives, 41),
    "status": (status, 5),
    "start-up": (start_up, 41),
    "blame": (blame, 3),
    "report-scale": (report_scale, 3),
    "torch-report": (torch_report, 5),
    "long-run": (long_run, 10),  # Its rounds are minutes.
}
_ONLY_WHEN_NAMED = {"long-run"}


def print_table(rows):
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=_BENCHMARKS)
    parser.add_argument("--rounds", type=int, help="instead of each benchmark's own number")
    arguments = parser.parse_args()
    print(f"Python {platform.python_version()} on {platform.machine()}")
    # In the working folder, since the temporary one may be in memory.
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as folder:
        for name, (module, rounds) in _BENCHMARKS.items():
            if arguments.only == name or not (arguments.only or name in _ONLY_WHEN_NAMED):
                print(f"\n{module.__doc__.partition('\n')[0]}\n")
                print_table(module.rows(Path(folder).absolute(), arguments.rounds or rounds))


if __name__ == "__main__":
    main()
