"""Times a workload in forks of one process, for what cannot be switched on and off within one.

The forks take turns on one core, one run at a time, and the others are stopped meanwhile. A turn is
too short for a fair share of background work, so that is measured apart, in an unbroken stretch.
"""

import contextlib
import os
import random
import signal
import struct
import time
import traceback

_UNBROKEN_SECONDS = 0.7


def _background_share(run):
    """The other threads' CPU time, of this one's."""
    process, thread = time.process_time(), time.thread_time()
    while time.thread_time() - thread < _UNBROKEN_SECONDS:
        run()
    return (time.process_time() - process) / (time.thread_time() - thread) - 1


def _serve(run, orders, answers):
    _background_share(run)  # A warm-up.
    os.write(answers, struct.pack("d", _background_share(run)))
    while os.read(orders, 1) == b".":
        run()  # The last turn was another process's, and the caches are cold.
        start = time.thread_time()
        run()
        os.write(answers, struct.pack("d", time.thread_time() - start))


class _Fork:
    def __init__(self, state, run):
        orders, self._orders = os.pipe()
        self._answers, answers = os.pipe()
        if not (pid := os.fork()):
            try:
                with state():
                    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # Only this thread.
                    _serve(run, orders, answers)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(1)
        self._pid = pid
        os.close(orders)
        os.close(answers)
        self.background_share = self._await_answer()

    def take_turn(self):
        os.kill(self._pid, signal.SIGCONT)
        os.write(self._orders, b".")
        return self._await_answer()

    def _await_answer(self):
        (answer,) = struct.unpack("d", os.read(self._answers, 8))
        os.kill(self._pid, signal.SIGSTOP)
        return answer

    def close(self):
        os.kill(self._pid, signal.SIGCONT)
        os.write(self._orders, b"q")
        os.waitpid(self._pid, 0)
        os.close(self._orders)
        os.close(self._answers)


def take_turns(states, run, turns, generations):
    """By name: each turn's CPU seconds, and each fork's background share.

    A state is a context manager. A fork's place in memory can make it a percent slower for life, so
    there are several of each.
    """
    times, shares = {name: [] for name in states}, {name: [] for name in states}
    shuffler = random.Random(0)
    for _ in range(generations):
        with contextlib.ExitStack() as stack:
            forks = {}
            for name in shuffler.sample(list(states), len(states)):
                forks[name] = stack.enter_context(contextlib.closing(_Fork(states[name], run)))
                shares[name].append(max(forks[name].background_share, 0))
            for _ in range(turns):
                for name in shuffler.sample(list(forks), len(forks)):
                    times[name].append(forks[name].take_turn())
    return times, shares
