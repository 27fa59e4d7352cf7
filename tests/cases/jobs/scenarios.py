"""Runs each scenario in a fork and a folder of its own, so that a framework is imported once."""

import json
import os
import sys
import traceback
from pathlib import Path


def in_fork(function, *arguments):
    if pid := os.fork():
        return pid
    status = 0
    try:
        function(*arguments)
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    os._exit(status)


def succeeded(pid):
    return os.waitpid(pid, 0)[1] == 0


def _run(scenario):
    os.mkdir(scenario.__name__)
    os.chdir(scenario.__name__)
    os.dup2(os.open("stderr", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    Path("seen.json").write_text(json.dumps(scenario()))


def run_each(*scenarios):
    """What one returns goes to its seen.json. If it fails there is none, and stderr says why."""
    for scenario in scenarios:
        if scenario.__name__ in sys.argv[1:] or not sys.argv[1:]:
            succeeded(in_fork(_run, scenario))


def is_traced():
    return "DISTPROF_RECORDING" in os.environ
