"""Times a workload in forks of one process, for what cannot be switched on and off within one.

The forks take turns on one core, and the others are stopped meanwhile, so each pays for its own
background threads.
"""

import contextlib
import os
import random
import signal
import struct
import time
import traceback


def _serve(run, runs_per_turn, orders, answers):
    os.write(answers, struct.pack("q", 0))
    while os.read(orders, 1):
        run()  # The last turn was another process's, and the caches are cold.
        start = time.perf_counter_ns()
        for _ in range(runs_per_turn):
            run()
        os.write(answers, struct.pack("q", (time.perf_counter_ns() - start) // runs_per_turn))


class _Fork:
    def __init__(self, set_up, run, runs_per_turn):
        orders, self._orders = os.pipe()
        self._answers, answers = os.pipe()
        if not (pid := os.fork()):
            try:
                os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
                set_up()
                _serve(run, runs_per_turn, orders, answers)
            except Exception:
                traceback.print_exc()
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
        os.close(self._orders)
        os.close(self._answers)


def take_turns(set_ups, run, runs_per_turn, turns, generations):
    """By name, each turn's nanoseconds for one run.

    A fork's place in memory can make it a percent slower for life, so there are several of each.
    """
    times, shuffler = {name: [] for name in set_ups}, random.Random(0)
    for _ in range(generations):
        with contextlib.ExitStack() as stack:
            forks = {
                name: stack.enter_context(
                    contextlib.closing(_Fork(set_ups[name], run, runs_per_turn))
                )
                for name in shuffler.sample(list(set_ups), len(set_ups))
            }
            for _ in range(turns):
                for name in shuffler.sample(list(forks), len(forks)):
                    times[name].append(forks[name].take_turn())
    return times
