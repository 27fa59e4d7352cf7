"""distprof [options] script.py [args]"""

import os
import sys

import distprof
from distprof.capture import torch_events
from distprof.cli.flags import Parser
from distprof.cli.run import trace_command
from distprof.options import BY_NAME, Options

_USAGE = """\
distprof [options] script.py [args]
       distprof [options] -m module [args]
       distprof [options] -c code [args]
       distprof run [options] -- COMMAND ...
       distprof export INPUT... [-o FILE]
       distprof view [INPUT...]
       distprof status RECORDING [--json]
       distprof capture RECORDING (--steps N | --seconds TIME) [-o FILE]
       distprof report [INPUT...] [--json] [--html FILE]
       distprof diff BEFORE AFTER [--json] [--threshold PERCENT]"""
_DESCRIPTION = """\
Trace a Python program, and write a timeline for https://ui.perfetto.dev.
Arguments after the script belong to the script."""


def main(arguments: list[str]) -> int:
    parser = Parser(_USAGE, _DESCRIPTION, BY_NAME.values())
    parser.add_argument("--version", action="version", version=f"distprof {distprof.__version__}")
    own_arguments, program = parser.split(arguments)
    options = Options(parser.parse(own_arguments)[0])
    if not program or program in (["-m"], ["-c"]):
        parser.error("name a script to trace, or use -m module or -c code")
    # Checked here, so that a typing mistake does not replace the last trace.
    if not (program[0].startswith("-") or _can_be_script(program[0])):
        parser.error(f"can't open file {program[0]!r}: No such file or directory")
    if options.log_torch:
        torch_events.require_torch()
    return trace_command([sys.executable, *_interpreter_flags(), *program], options)


def _can_be_script(path: str) -> bool:
    """Python also runs a folder inside a zip file."""
    return os.path.exists(path) or os.path.isfile(path.partition(".zip/")[0] + ".zip")


def _interpreter_flags() -> list[str]:
    """In `python -u -m distprof script.py`, the -u is meant for the script."""
    *flags, program = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1] or [""]
    if program.startswith("-"):  # As in -umdistprof.
        flags.append(program.removesuffix("distprof"))
    elif program != "distprof":
        return flags
    if flags and flags[-1].startswith("-") and flags[-1].endswith("m"):
        flags[-1] = flags[-1].removesuffix("m")
    return [flag for flag in flags if flag != "-"]
