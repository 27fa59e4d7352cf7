"""One start-to-stop run of torch's profiler, tied to our clock at both ends."""

from __future__ import annotations

import _thread
import mmap
import os
import re

from distprof import messages
from distprof.capture import _recorder, facts, torch_api

_ANCHORS_PER_END = 32
_LONGEST_OPERATOR_SECONDS = 1.0
_DEVICES_SHARE, _OPERATORS_SHARE = 0.6, 0.1
# How torch writes a range that is still open. Early versions give it no length, as a very short
# operator may have too, and no record function id.
_OPEN_RANGE = re.compile(
    rb'"finished": false'
    rb'|"(?:cpu_op|user_annotation)".*\n.*"dur": 0\.000.*\n.*\n(?!.*"Record function id")'
)


class Window:
    def __init__(self, number: int, is_device_only: bool) -> None:
        self.number = number
        self._profiler = torch_api.start_profiler(is_device_only)
        facts.note("torch_opened", number, _recorder.ticks())
        self._anchor_ticks = _emit_anchors()

    def close(self, timeout: float) -> None:
        """The waits take less than the timeout, which leaves time for torch's own stop."""
        facts.note("torch_stopping", self.number, _recorder.ticks())
        try:
            self._wait_for_devices(timeout * _DEVICES_SHARE)
            self._anchor_ticks += _emit_anchors()
            torch_api.prepare_to_stop()
        finally:
            most_seconds = min(timeout * _OPERATORS_SHARE, _LONGEST_OPERATOR_SECONDS)
            self._profiler.stop(facts.other_thread_ids(), most_seconds)
            facts.note("torch_stopped", self.number)

    def save(self, path: str) -> bool:
        """Returns whether it is safe to open another window."""
        draft = path + ".tmp"
        self._profiler.save(draft)
        if not os.path.exists(draft):
            raise OSError(f"torch could not write {draft}")
        os.chmod(draft, 0o600)
        with open(draft, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text:
            has_unknown_names = text.find(b'"name": "unknown"') >= 0
            can_restart = torch_api.can_restart_safely() or not _OPEN_RANGE.search(text)
        if has_unknown_names:
            for external_id, name in self._profiler.unusual_names():
                facts.note("torch_name", self.number, external_id, name)
        facts.note("torch_saved", self.number, _recorder.ticks(), *self._anchor_ticks)
        os.rename(draft, path)
        return can_restart

    def silence(self) -> None:
        self._profiler.silence()

    def discard(self) -> None:
        self._profiler.discard()

    def _wait_for_devices(self, timeout: float) -> None:
        """Kernels that have not finished are missing from torch's events."""
        devices = torch_api.devices_in_use()
        if not devices:
            return
        start_ticks = _recorder.ticks()
        done = _thread.allocate_lock()
        done.acquire()

        def synchronize() -> None:
            try:
                for device in devices:
                    torch_api.synchronize(device)
                # torch must have recorded that call, unless it had stopped watching the GPU.
                facts.note("torch_synchronized", self.number, start_ticks)
            except Exception as error:
                messages.warn(f"the GPU's last kernels may be missing: {error}")
            finally:
                done.release()

        try:
            _thread.start_new_thread(synchronize, ())
        except RuntimeError:
            return  # Early 3.12 starts no threads at exit, and a wait here would have no limit.
        if not done.acquire(timeout=timeout):
            facts.note("loss", "gpu_waits_timed_out")
            messages.warn(
                f"the GPU was still busy after {timeout:g} s, so its last kernels are missing. "
                "Raise stop_timeout to wait longer."
            )


def _emit_anchors() -> list[int]:
    """Emit empty ranges, and return our ticks from just before and just after each."""
    ticks, brackets = _recorder.ticks, []
    for anchor in torch_api.make_ranges(_recorder.CLOCK_ANCHOR_NAME, _ANCHORS_PER_END):
        before = ticks()
        with anchor:
            pass
        brackets += [before, ticks()]
    return brackets
