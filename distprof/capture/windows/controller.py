"""Decides what this process records now: the most that any open window, or its parent, asks for.

A worker has no steps of its own, so a parent publishes a word for its children: a level, and
whether it is the one whose steps and CUDA ranges count.
"""

from __future__ import annotations

import _thread
import sys
import time

from distprof.capture import _recorder, facts, marks
from distprof.capture.events.hook import Hook
from distprof.capture.marking import mark_records
from distprof.capture.operators.switch import OperatorSwitch
from distprof.capture.profiler.torch_switch import TorchSwitch
from distprof.capture.storage import shortages
from distprof.capture.watching import deaths, gpu, loader_workers
from distprof.capture.watching.thread_use import ThreadUse
from distprof.capture.windows import steps
from distprof.capture.windows.capture_request import CaptureRequest
from distprof.capture.windows.plan import (
    ALL_TORCH_EVENTS,
    FULL,
    NO_TORCH,
    STANDBY,
    Plan,
    details_of,
    functions_of,
)
from distprof.capture.windows.remote_request import RemoteRequest
from distprof.capture.windows.steps import StepCounter
from distprof.common import messages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import ParamSpec

    from distprof.capture.config import RecordingConfig
    from distprof.capture.watching.torch_watch import TorchWatch

    P = ParamSpec("P")

_LEVEL_BITS, _LEADS = 3, 4
_CHILDREN_LEAD_NS = 10**8  # They begin this much early, and the export cuts that off.
_LONGEST_WAIT_SECONDS = 60
_GPU_LOOK_NS = 10**8
_RECENT_STEP_NS = 10 * 10**9


class Controller:
    def __init__(self, config: RecordingConfig, lock: _thread.RLock) -> None:
        """Call begin() once the stream is open. Public methods need the lock."""
        self._lock = lock
        self._config = config
        self._hook = Hook(config.c_calls)
        self._torch = TorchSwitch(config, self._guarded(self._on_main, waits=False))
        self._operators = OperatorSwitch()
        self._watch: TorchWatch | None = None
        self._recorder: _recorder.Recorder
        self._is_running = self._has_failed = False
        self._reset()

    def _reset(self) -> None:
        self._requests: list[CaptureRequest] = []
        self._unsaved: list[
            CaptureRequest
        ] = []  # Closed, but the GPU's events are not on disk yet.
        self._closed_ticks = self._gpu_deadline_ns = 0
        self._request_line = b""
        self._parents_plans: list[Plan] = []
        self._level = -1
        self._steps = StepCounter(self._on_boundary)
        self._step_ns = self._last_step_ns = self._updated_ns = 0
        self._is_in_cuda_range: bool | None = None  # None until the program first says.
        self._has_windows = False
        self._thread_use = ThreadUse()

    @property
    def torch_level(self) -> int:
        return ALL_TORCH_EVENTS if self._operators.is_wanted else self._torch.running

    def begin(self, recorder: _recorder.Recorder, stream: str, is_fork: bool = False) -> None:
        """Also in a forked child, which starts with no requests."""
        self._recorder = recorder
        self._hook.disconnect()
        self._hook.watches_exceptions = is_fork or "--multiprocessing-fork" in sys.orig_argv
        self._reset()
        self._operators.continue_in_forked_child()
        self._torch.stream, self._is_running = stream, True
        marks.end_step = self._guarded(lambda: self._steps.end_manually())
        steps.with_counter = self._guarded(lambda action: action(self._steps))
        self._recorder.start_control_thread(self._guarded(self._on_trigger, waits=False))

    def add(self, plan: Plan) -> CaptureRequest:
        self._catch_up()
        request = CaptureRequest(plan, self._steps.done)
        self._requests.append(request)
        if plan.has_window:
            facts.note("window", plan.describe())
        self._follow_cuda_profiler()
        self._update_now()
        return request

    def remove(self, request: CaptureRequest) -> None:
        """For one of several. The last goes with end()."""
        if request in self._requests:
            self._catch_up()
            self._requests.remove(request)
            self._close(request, 0)
            self._update_now()
            self._torch.wait_for_save()  # Its Tracer exports next.

    def on_torch_imported(self) -> None:
        self._guarded(self._operators.on_torch_imported)()

    def attach_to_torch(self) -> None:
        from distprof.capture.watching.torch_watch import TorchWatch

        def attach() -> None:
            note = self._guarded(lambda optimizer: self._steps.note_optimizer(optimizer))
            self._watch = self._watch or TorchWatch(note)
            self._follow_cuda_profiler()
            if STANDBY <= self._level < FULL:
                self._watch.follow_steps_in_standby()

        self._guarded(attach)()
        if self._watch:
            gpu.when_in_use(self._guarded(self._watch.follow_gpu))

    def stop(self) -> None:
        """Before the recorder stops."""
        self._is_running = False
        self._catch_up()
        self._hook.measure_costs_again()
        self._hook.add_details(0, set())
        self._operators.want([])
        marks.records = marks.end_step = None
        self._recorder.tell_children(0)
        if self._level > STANDBY:
            facts.note_idle_threads()
        elif error := deaths.uncaught_exception():
            deaths.note_exception(error)  # No hook has seen it.

    def remove_hooks(self) -> None:
        self._hook.remove()
        if self._watch:
            self._watch.remove()

    def _guarded(self, action: Callable[P, None], waits: bool = True) -> Callable[P, None]:
        """For what the program's threads, or the control thread, run at any moment."""

        def run(*arguments: P.args, **keywords: P.kwargs) -> None:
            def locked() -> None:
                self._perform(lambda: action(*arguments, **keywords))

            call_with_lock = _recorder.Process.call_with_lock
            if waits:
                if not call_with_lock(self._lock, _LONGEST_WAIT_SECONDS, locked):
                    self._report(TimeoutError("another thread has kept the tracer busy"))
            # A pending call may come in the middle of our own code.
            elif self._lock._is_owned() or not call_with_lock(self._lock, 0, locked):  # type: ignore[attr-defined]
                self._torch.ask_main_again()
                self._recorder.wake_soon()

        return run

    def _perform(self, action: Callable[[], None]) -> None:
        if not self._is_running:
            return
        try:
            self._catch_up()
            action()
            if not (self._has_windows or self._torch.is_active):
                self._steps.hand_over()
        except BaseException as error:
            if isinstance(error, Exception) and not deaths.is_from_signal_handler(error):
                self._report(error)
                return
            self._recorder.wake_soon()  # If the program catches it, the control thread goes on.
            raise

    def _catch_up(self) -> None:
        if self._steps.take_back():
            self._step_ns = time.monotonic_ns()

    def _report(self, error: Exception) -> None:
        facts.note("loss", "window_failures")
        if not self._has_failed:
            self._has_failed = True
            messages.warn(f"steps or windows may be missing. {type(error).__name__}: {error}")

    def _follow_cuda_profiler(self) -> None:
        if self._watch and any(each.plan.follows_cuda_profiler for each in self._requests):
            self._watch.follow_cuda_profiler(self._guarded(self._on_cuda_range))

    def _on_cuda_range(self, is_inside: bool) -> None:
        self._is_in_cuda_range = is_inside
        self._update_now()

    def _on_boundary(self, earlier_ticks: int) -> None:
        now_ns, done = time.monotonic_ns(), self._steps.done
        self._last_step_ns, self._step_ns = now_ns - (self._step_ns or now_ns), now_ns
        if done.bit_count() == 1:  # As in csrc/recorder/hook/optimizer_steps.cpp.
            self._hook.measure_costs_again()
            self._thread_use.note()
        if done > 1 and not (self._has_windows or self._torch.is_active):
            self._recorder.begin_step(done, earlier_ticks or _recorder.ticks())
            return
        ticks = self._update(now_ns, may_start_torch=True)
        self._recorder.begin_step(done, earlier_ticks or ticks)
        self._torch.act_and_tend(is_between_steps=True)
        self._finish_update()

    def _on_trigger(self) -> None:
        shortages.warn_about_files(self._recorder, self._config.folder)
        self._recorder.tend_memory(len(sys.modules))
        self._read_request()
        now_ns = time.monotonic_ns()
        self._update(now_ns, may_start_torch=False)
        is_stepping = bool(self._step_ns) and now_ns - self._step_ns < _RECENT_STEP_NS
        self._torch.act_from_control_thread(now_ns, is_stepping)
        self._finish_update()

    def _on_main(self) -> None:
        self._torch.act_and_tend(is_between_steps=False)
        self._finish_update()

    def _update_now(self) -> None:
        self._update(time.monotonic_ns(), may_start_torch=True)
        self._torch.act()
        self._finish_update()

    def _read_request(self) -> None:
        line = self._recorder.request()
        if line == self._request_line:
            return
        self._request_line = line
        if loader_workers.is_worker:  # Its rank says when, and the request says what.
            self._parents_plans = [remote.plan] if (remote := RemoteRequest.decode(line)) else []
            return
        for request in [each for each in self._requests if each.capture_id]:
            self._requests.remove(request)
            self._close(request, 0)
        if not (remote := RemoteRequest.decode(line)):
            return
        # If the run's delay is not over, or the first step has begun, the command asks again.
        start_ns = min((each.start_ns for each in self._requests), default=0)
        if (held_ns := start_ns - time.monotonic_ns()) > 0:
            facts.note("capture", remote.id, "held", held_ns)
            return
        if not remote.plan.steps or self._steps.done < remote.plan.steps[0]:
            self._requests.append(CaptureRequest(remote.plan, capture_id=remote.id))
        facts.note("capture", remote.id, "seen", self._steps.done)

    def _update(self, now_ns: int, may_start_torch: bool) -> int:
        """Opens and closes windows. Returns the ticks at which that counts as done."""
        self._updated_ns = now_ns
        is_leader = bool(self._steps.done) or self._is_in_cuda_range is not None
        word = 0 if is_leader else self._recorder.parents_word()
        step, is_in_range = self._steps.done, bool(self._is_in_cuda_range)
        own = [
            each for each in self._requests if not (word & _LEADS and each.plan.waits_for_program)
        ]
        if self._recorder.was_truncated():
            own, word = [], 0
        margin = int(self._steps.has_several_optimizers)  # The export cuts it off.
        due = [each for each in own if each.is_due(now_ns, step, margin, is_in_range)]

        # A worker runs a profiler only if it would from its start.
        plans = [each.plan for each in due]
        profiled = [plan for plan in plans if not (plan.has_window and loader_workers.is_worker)]
        self._torch.wanted = max((plan.torch for plan in profiled), default=NO_TORCH)
        if may_start_torch and self._torch.is_starting:
            self._torch.act()  # It takes a while, which should be no part of the window.
        ticks = _recorder.ticks()
        for request in self._requests:
            if request not in due:
                self._close(request, ticks)
            elif not request.is_open:
                request.open(time.monotonic_ns())
                self._note(request, "opened", ticks)
                if request.steps:
                    facts.note("step_window", ticks, *request.steps)
        level = max([min(word & _LEVEL_BITS, FULL), *(each.plan.level for each in due)])
        self._set_level(level, ticks)
        if word & _LEVEL_BITS == FULL:  # The parent's window is open.
            plans += [*self._parents_plans, *(each.plan for each in self._requests)]
        self._operators.want([] if level == STANDBY else plans)
        plans = [plan for plan in plans if plan.level == FULL]
        self._hook.add_details(details_of(plans), functions_of(plans))

        soon = (
            step + 1 + margin + _CHILDREN_LEAD_NS // max(self._last_step_ns, 10**4) * bool(step > 1)
        )
        near = (e for e in own if step and e.steps and step < e.steps[0] <= soon)
        word_level = max([level, *(each.plan.level for each in near)])
        self._recorder.tell_children(word_level | (_LEADS if is_leader else word & _LEADS))
        return ticks

    def _set_level(self, level: int, ticks: int) -> None:
        if level == self._level:
            return
        if self._level > STANDBY:
            facts.note_idle_threads()
            facts.note_thread_names()
            self._hook.measure_costs_again()
        self._level = -1  # In case a signal handler raises before the end.
        self._hook.disconnect()
        self._recorder.set_level(level, ticks)
        self._hook.connect(level)
        self._level = level
        marks.records = None if level == STANDBY else mark_records
        if self._watch and level != FULL:
            self._watch.follow_steps_in_standby()

    def _close(self, request: CaptureRequest, ticks: int) -> None:
        if request.is_open:
            request.is_open = False
            self._note(request, "closed", ticks or _recorder.ticks())
            self._torch.needs_flush |= bool(
                self._torch.running and (request.plan.torch or request.capture_id)
            )
            self._unsaved.append(request)
            self._closed_ticks = 0  # It is set after the stamp that ends the step.
            self._gpu_deadline_ns = time.monotonic_ns() + int(self._config.stop_timeout / 2 * 1e9)

    def _note(self, request: CaptureRequest, state: str, ticks: int) -> None:
        if request.capture_id:
            facts.note("capture", request.capture_id, state, ticks)

    def _finish_update(self) -> None:
        now_ns = time.monotonic_ns()
        self._closed_ticks = self._closed_ticks or _recorder.ticks()
        awaits_gpu = now_ns < self._gpu_deadline_ns and _recorder.Gpu.is_behind(self._closed_ticks)
        while self._unsaved and self._torch.has_saved and not awaits_gpu:
            self._note(self._unsaved.pop(), "saved", _recorder.ticks())
        self._has_windows = bool(self._unsaved) or any(
            each.is_open or not each.is_over(now_ns, self._steps.done)
            for each in self._requests
            if each.plan.has_window
        )
        times = [each.next_change_ns(self._updated_ns) for each in self._requests]
        times += [now_ns + _GPU_LOOK_NS] * awaits_gpu
        self._recorder.wake_at(min([self._torch.next_look_ns(now_ns), *times]))
