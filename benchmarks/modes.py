"""What each mode adds to the `train` step, with the 95% interval of the ratio."""

import functools
import os
import statistics

from figures import confidence, ratios
from turns import take_turns
from workloads import make_train_step

import distprof

_MODES = ("untraced", "untraced again", "standby", "light", "light in a rank", "full")
_WARM_UP_STEPS = 150  # Light mode has turned off all that it will.
_STEPS_PER_TURN, _GENERATIONS = 5, 10


def _set_up(name, folder, step):
    if name.endswith("rank"):
        os.environ.update(RANK="0", WORLD_SIZE="2")
    if not name.startswith("untraced"):
        distprof.Tracer(folder / f"{os.getpid()}.json", mode=name.split()[0]).start()
    for _ in range(_WARM_UP_STEPS):
        step()


def rows(folder, rounds):
    step = make_train_step()
    step()
    set_ups = {name: functools.partial(_set_up, name, folder, step) for name in _MODES}
    times = take_turns(set_ups, step, _STEPS_PER_TURN, rounds, _GENERATIONS)
    return [
        {
            "mode": name,
            "ms per step": round(statistics.median(own) / 1e6, 2),
            "of untraced": confidence(ratios(own, times["untraced"]), 3),
        }
        for name, own in times.items()
    ]
