from __future__ import annotations

from collections.abc import Iterator, Sequence

from distprof.analysis.profile.job import Job
from distprof.analysis.speed.findings import Finding
from distprof.analysis.speed.latency_figures import Latency
from distprof.analysis.speed.replayed import Replayed
from distprof.model.process import Process


class Latencies:
    def __init__(self, job: Job) -> None:
        self._job = job

    def add(self, leader: Process) -> None:
        pass

    def rows(self) -> tuple[Latency, ...]:
        return ()

    def findings(self, replays: Sequence[Replayed], told: Sequence[Finding]) -> Iterator[Finding]:
        yield from ()
