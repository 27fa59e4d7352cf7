"""A process that was traced and has stopped, beside one that never was, with the 95% interval."""

import functools
import os

from figures import confidence, ratios
from turns import take_turns
from workloads import python_workloads

import distprof

_GENERATIONS = 10


def _trace(run, folder, mode):
    tracer = distprof.Tracer(folder / f"{os.getpid()}.json", mode=mode)
    tracer.start()
    run()
    tracer.stop()


def rows(folder, rounds):
    table = []
    for name, run in python_workloads().items():
        set_ups = {mode: functools.partial(_trace, run, folder, mode) for mode in ("full", "light")}
        times = take_turns({"never": run, **set_ups}, run, 1, rounds, _GENERATIONS)
        for mode in set_ups:
            ratio = confidence(ratios(times[mode], times["never"]), 3)
            table.append({"workload": name, "mode": mode, "of untraced": ratio})
    return table
