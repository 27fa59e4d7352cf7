"""How one rank's steps divide, by what held them up. The parts add up to the steps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from distprof.analysis.profile.classify import Stage, State
from distprof.analysis.profile.intervals import NO_INTERVALS, edges_of, is_covered
from distprof.analysis.profile.threads import ThreadProfile
from distprof.analysis.replay.device_work import Device
from distprof.model.across_ranks.collectives import is_on_device
from distprof.model.arrays import Floats, Integers, Mask, Rows


class Parts(NamedTuple):
    compute: float  # On a GPU if there is one. In the rest, it does not compute.
    input: float
    host: float  # With a GPU, any other work of the host's. Without, pauses such as collections.
    communication: float  # Transfers, once every rank has come.
    waiting: float  # For other ranks.
    unsplit: float  # Either of those two, in collectives whose other ranks are not known.
    tracer: float
    idle: float = 0  # A server had no work.


_COMPUTE, INPUT, HOST, _COMMUNICATION, WAITING, UNSPLIT, _TRACER, _IDLE = range(len(Parts._fields))


class Division:
    def __init__(
        self,
        thread: ThreadProfile,
        spans: Integers,
        rows: Rows,
        lack_ranks: Mask,
        blocked: Integers,
        device: Device | None,
        serves: bool,
    ) -> None:
        """`blocked` is where the host stood still for collectives of its own."""
        compute, uploads = (device.busy(each) if device else NO_INTERVALS for each in (False, True))
        whole = np.stack([rows["arrival"], rows["end"]], axis=1)
        waits = np.stack([rows["arrival"], rows["arrival"] + rows["wait"].clip(0)], axis=1)
        on_device, unmatched = (
            whole[is_on_device(rows)],
            device.unmatched if device else NO_INTERVALS,
        )
        self.edges = edges_of(
            thread.edges.clip(spans[0, 0], spans[-1, 1]),
            spans,
            whole,
            waits,
            blocked,
            compute,
            uploads,
            unmatched,
        )
        starts = self.edges[:-1]
        stages, states = thread.stages_at(starts), thread.states_at(starts)

        parts = np.where((states == State.RUNNING) & (device is None), _COMPUTE, HOST)
        if serves:
            parts[(states == State.WAITING) & (stages == Stage.OTHER)] = _IDLE
        parts[
            (stages == Stage.DATA) | (states == State.LOADER_WAIT) | is_covered(starts, uploads)
        ] = INPUT
        is_shared = is_covered(starts, blocked, on_device, unmatched)
        if device is None:
            parts[states == State.COMMUNICATION] = _COMMUNICATION
        parts[is_shared] = _COMMUNICATION
        parts[is_shared & is_covered(starts, whole[lack_ranks], unmatched)] = UNSPLIT
        parts[is_shared & is_covered(starts, waits)] = WAITING
        is_computing = is_covered(starts, compute)
        parts[is_computing] = _COMPUTE

        self.parts, self._is_inside = parts, is_covered(starts, spans)
        self._overhead = thread.overhead(starts, self.edges[1:]) * ~(is_shared | is_computing)

    def totals(self) -> Floats:
        """Nanoseconds for each of Parts."""
        lengths = (np.diff(self.edges) - self._overhead) * self._is_inside
        totals = np.bincount(self.parts, lengths, len(Parts._fields)).astype(float)
        totals[_TRACER] = self._overhead[self._is_inside].sum()
        return totals

    def stretches(self, part: int) -> Integers:
        is_in = np.concatenate([[False], (self.parts == part) & self._is_inside, [False]])
        found: Integers = self.edges[np.flatnonzero(np.diff(is_in))].reshape(-1, 2)
        return found
