"""A process that was traced and has stopped, beside one that never was, with the 95% interval."""

import contextlib
import functools
import os

from figures import confidence, ratios
from turns import take_turns
from workloads import python_workloads

import distprof

_GENERATIONS = 4


@contextlib.contextmanager
def _stopped(run, folder, mode):
    tracer = distprof.Tracer(folder / f"{os.getpid()}.json", mode=mode)
    tracer.start()
    run()
    tracer.stop()
    yield


def rows(folder, rounds):
    table = []
    for name, run in python_workloads().items():
        states = {
            mode: functools.partial(_stopped, run, folder, mode) for mode in ("full", "light")
        }
        times, _ = take_turns(
            {"never": contextlib.nullcontext, **states}, run, rounds, _GENERATIONS
        )
        for mode in states:
            ratio = confidence(ratios(times[mode], times["never"]), 3)
            table.append({"workload": name, "mode": mode, "of untraced": ratio})
    return table
