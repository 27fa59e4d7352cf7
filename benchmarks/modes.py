"""What each mode adds to a training step.

Light mode learns as it runs, so it cannot be switched on and off within one process. Each mode has
a fork of one process instead. They take turns on one core, and the others are stopped meanwhile,
so each pays for its own background threads.
"""

import contextlib
import os
import random
import signal
import statistics
import struct
import time

from workloads import make_train_step

import distprof

_MODES = ("untraced", "untraced again", "standby", "light", "full")
_WARM_UP_STEPS = 300
_STEPS_PER_TURN = 5
_TURNS_PER_ROUND = 10


def _serve(mode, folder, step, orders, answers):
    if not mode.startswith("untraced"):
        distprof.Tracer(folder / f"{mode}.json", mode=mode).start()
    for _ in range(_WARM_UP_STEPS):
        step()
    os.write(answers, struct.pack("q", 0))
    while os.read(orders, 1):
        step()  # The last turn was another process's, and the caches are cold.
        start = time.perf_counter_ns()
        for _ in range(_STEPS_PER_TURN):
            step()
        os.write(answers, struct.pack("q", time.perf_counter_ns() - start))


class _Trainer:
    def __init__(self, mode, folder, step):
        orders, self._orders = os.pipe()
        self._answers, answers = os.pipe()
        if not (pid := os.fork()):
            try:
                os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
                _serve(mode, folder, step, orders, answers)
            finally:
                os._exit(1)
        self._pid = pid
        os.close(orders)
        os.close(answers)
        self._await_answer()

    def take_turn(self):
        os.kill(self._pid, signal.SIGCONT)
        os.write(self._orders, b".")
        return self._await_answer()

    def _await_answer(self):
        (elapsed_ns,) = struct.unpack("q", os.read(self._answers, 8))
        os.kill(self._pid, signal.SIGSTOP)
        return elapsed_ns

    def close(self):
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)


def rows(folder, rounds):
    step = make_train_step()
    step()
    times = {mode: [] for mode in _MODES}
    shuffler = random.Random(0)
    with contextlib.ExitStack() as stack:
        trainers = {
            mode: stack.enter_context(contextlib.closing(_Trainer(mode, folder, step)))
            for mode in _MODES
        }
        for _ in range(rounds * _TURNS_PER_ROUND):
            for mode in shuffler.sample(_MODES, len(_MODES)):
                times[mode].append(trainers[mode].take_turn())

    def row(mode):
        ratios = [own / plain for own, plain in zip(times[mode], times["untraced"], strict=True)]
        medians = [statistics.median(shuffler.choices(ratios, k=len(ratios))) for _ in range(1000)]
        low, *_, high = statistics.quantiles(medians, n=40)
        return {
            "mode": mode,
            "ms per step": f"{statistics.median(times[mode]) / _STEPS_PER_TURN / 1e6:.2f}",
            "of untraced (95% interval)": f"{statistics.median(ratios):.3f} ({low:.3f}-{high:.3f})",
        }

    return [row(mode) for mode in _MODES]
