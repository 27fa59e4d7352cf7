"""When the training thread was in some of a library's functions, which a profile does not keep."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

import numpy as np

from distprof.analysis.profile.classify import class_marking, text_of
from distprof.analysis.profile.intervals import NO_INTERVALS
from distprof.analysis.profile.job import Job
from distprof.analysis.profile.profiles import Profile
from distprof.common.by_identity import ByIdentity
from distprof.model import Function
from distprof.model.arrays import Integers
from distprof.model.call_sums import TOTALS
from distprof.model.process import Process


class Sums(NamedTuple):
    """In steady steps."""

    calls: int
    total_ns: int
    self_ns: int


class Region:
    def __init__(self, pattern: str, has_callees: bool = True) -> None:
        """The pattern is as in classify.py. Without `has_callees`, only calls into C count."""
        self._pattern, self._has_callees = re.compile(pattern), has_callees
        self.holds = functools.lru_cache(maxsize=1 << 15)(self._holds)
        self._each_held = ByIdentity(self.holds)

    def _holds(self, function: Function) -> bool:
        return bool(self._pattern.match(text_of(function)))

    def functions_in(self, profile: Profile) -> dict[Function, Sums]:
        places = np.flatnonzero(self._each_held(profile.functions)).tolist()
        columns = [TOTALS.index(f"steady_{name}") for name in ("calls", "total", "self")]
        found = ((profile.functions[n], Sums(*profile.totals[n, columns].tolist())) for n in places)
        return {function: sums for function, sums in found if sums.calls}

    def sums(self, profile: Profile) -> Sums:
        return Sums(*map(sum, zip((0, 0, 0), *self.functions_in(profile).values(), strict=True)))

    def stretches(self, job: Job, process: Process) -> Integers:
        """This reads the calls again, so ask only where the sums promise something."""

        def is_marked(function: Function) -> bool:
            return self.holds(function) or not (self._has_callees or function.category == "c")

        thread = Profile(
            process,
            job.steady(process),
            classify=lambda functions: [class_marking(f, is_marked(f)) for f in functions],
        ).main
        if len(thread.edges) < 2:
            return NO_INTERVALS
        return thread.stretches_doing(
            lambda each: bool(each.function and self.holds(each.function))
        )
