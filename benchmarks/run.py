"""Runs distprof beside its peers, and prints Markdown tables. See docs/performance.md."""

import argparse
import importlib
import importlib.metadata
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import targets
from figures import as_json, print_table

# Each is a module with rows(), and has its own number of rounds.
_SPEED = {
    "per-call": 61,
    "suite": 15,
    "training": 15,
    "operators": 101,
    "modes": 200,
    "after-stop": 30,
    "threads": 21,
    "end-to-end": 5,
    "export": 5,
    "start-up": 41,
    "stalls": 2,  # Minutes.
}
_OTHERS = {
    "collectives": 41,
    "memory-cost": 60,
    "status": 5,
    "watch": 9,
    "load": 5,
    "blame": 2,
    "causes": 2,
    "beside-traceml": 9,
    "replay": 1,
    "overhead": 9,
    "timed-checks": 3,
    "report-scale": 1,
    "replay-scale": 2,
    "torch-report": 5,
    "long-run": 10,  # Minutes.
}
_PEERS = ("torch", "transformers", "viztracer", "trace0", "pyperformance")


def _machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    return {
        "python": platform.python_version(),
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        **{name: installed.get(name, "not installed") for name in _PEERS},
    }


def _run_here(name, rounds, output):
    module = importlib.import_module(name.replace("-", "_"))
    print(f"\n## {name}\n\n{module.__doc__.splitlines()[0]}\n", flush=True)
    rows = module.rows(output.parent, rounds or (_SPEED | _OTHERS)[name])
    print_table(rows)
    output.write_text(json.dumps(rows, default=as_json))


def _run_apart(python, name, rounds):
    """In a process of its own, so that no benchmark inherits another's heap, threads or hooks."""
    # In the working folder, since the temporary one may be in memory.
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as folder:
        output = Path(folder, "rows").absolute()
        command = python, __file__, "--only", name, f"--rounds={rounds}", "--rows-to", output
        # Not in the clone, where `python -m distprof` would find the sources and not the build.
        has_failed = subprocess.run(command, cwd=folder).returncode
        return None if has_failed else json.loads(output.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=_SPEED | _OTHERS, help=f"default: {' '.join(_SPEED)}"
    )
    parser.add_argument("--rounds", type=int, default=0, help="instead of each benchmark's own")
    parser.add_argument("--json", type=Path, help="write the tables to this file too")
    parser.add_argument(
        "--free-threaded",
        metavar="PYTHON",
        type=lambda name: os.path.abspath(shutil.which(name) or name),
        help="run `threads` with this too",
    )
    parser.add_argument("--rows-to", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # After a fork, OpenMP forgets torch.set_num_threads.
    if arguments.rows_to:
        return _run_here(arguments.only[0], arguments.rounds, arguments.rows_to)

    results, failed = {"machine": [_machine()]}, []
    print_table(results["machine"])
    for name in arguments.only or _SPEED:
        other = arguments.free_threaded if name == "threads" else None
        for python in filter(None, (sys.executable, other)):
            if (rows := _run_apart(python, name, arguments.rounds)) is None:
                failed.append(name)
            results.setdefault(name, []).extend(rows or [])
    if rows := targets.rows(results):
        print("\n## Targets\n")
        print_table(rows)
    if arguments.json:
        arguments.json.write_text(json.dumps(results | {"targets": rows}, indent=1) + "\n")
    return f"These failed: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
