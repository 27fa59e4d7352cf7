"""What got slower or faster between two runs, why, and whether that is more than noise."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Set
from dataclasses import dataclass

from distprof.analysis.memory.changes import PeakChange, compare_peaks
from distprof.analysis.speed.findings import Finding, Setting
from distprof.analysis.speed.run_costs import Cost, Run, Subject, SubjectKind

_LEAST_CHANGE_SECONDS = 1e-7
_STANDARD_ERRORS, _LEAST_NOISE_SHARE = 3, 0.01
_LEAST_SHARE_OF_CHANGE, _LEAST_SHARE_OF_STEP = 0.2, 0.02
_FEWEST_ALIKE, _LEAST_SHARE_IF_ALIKE = 3, 0.03
_NO_COST = Cost(0, 0)


@dataclass(frozen=True)
class Times:
    before_seconds: float
    after_seconds: float
    noise_seconds: float | None  # A change this large may be chance. None if it is not known.

    @property
    def more_seconds(self) -> float:
        return self.after_seconds - self.before_seconds

    @property
    def is_noise(self) -> bool:
        return self.noise_seconds is not None and abs(self.more_seconds) <= self.noise_seconds


@dataclass(frozen=True)
class Change:
    subject: Subject
    times: Times


@dataclass(frozen=True)
class ChangedCause:
    """A finding that one run lacks, or that costs more in one."""

    finding: Finding  # That of the run in which it costs more.
    times: Times


@dataclass(frozen=True)
class Comparison:
    is_per_step: bool  # Times are those of a steady step. If either run has none, of the run.
    times: Times
    usual: Times  # Likewise, without what the longest steps add.
    step_counts: tuple[int, int]
    causes: tuple[ChangedCause, ...]
    # Each only if it is a large part of the change: waits for a CPU core, and the tracer's time.
    core_waits: Times | None
    tracing: Times | None
    changes: tuple[Change, ...]  # Largest first.
    not_compared: tuple[SubjectKind, ...]  # Only one run recorded these.
    peaks: tuple[PeakChange, ...]

    @property
    def percent_slower(self) -> float:
        return 100 * (self.times.after_seconds / max(self.times.before_seconds, 1e-9) - 1)

    @property
    def is_noise(self) -> bool:
        """A long pause makes much noise, which may hide a change, or be one that has a cause."""
        return self.times.is_noise and self.usual.is_noise and not self.causes

    @property
    def is_all_alike(self) -> bool:
        """Whether all that takes time has changed by about as much as the whole."""
        least = _LEAST_SHARE_IF_ALIKE * self.times.before_seconds
        large = [
            each.times
            for each in self.changes
            if each.subject.kind in ("function", "part")
            and max(each.times.before_seconds, each.times.after_seconds) >= least
        ]
        share = self.percent_slower / 100
        return (
            len(large) >= _FEWEST_ALIKE
            and not (self.is_noise or self.causes)
            and all(
                abs(each.more_seconds - share * each.before_seconds)
                <= abs(share) * each.before_seconds / 2
                for each in large
            )
        )


def compare(before: Run, after: Run) -> Comparison:
    runs, reports = (before, after), (before.report, after.report)
    is_per_step = all(report.steady_steps for report in reports)
    # torch's own traces may not name the group.
    has_groups = all(each.group for report in reports for each in report.collectives)
    outer, subjects = before.outer_names() | after.outer_names(), dict[Subject, Subject]()
    old, new = (_by_key(run.costs(is_per_step, has_groups, outer), subjects) for run in runs)
    old |= {moved: old.pop(key) for key, moved in _moves(old.keys(), new.keys())}
    whole = _times(before.whole(is_per_step), after.whole(is_per_step))

    # What only one run recorded has not changed for that.
    recorded = [{_source(key) for key, cost in each.items() if cost.seconds} for each in (old, new)]
    one_sided = (recorded[0] ^ recorded[1]) - {"collective"}
    changes = (
        Change(subject, _times(old.get(key, _NO_COST), new.get(key, _NO_COST), whole))
        for key, subject in subjects.items()
        if _source(key) not in one_sided
    )
    return Comparison(
        is_per_step,
        whole,
        _times(before.usual(), after.usual()) if is_per_step else whole,
        (before.report.steady_steps, after.report.steady_steps),
        tuple(sorted(_causes(before, after, whole, is_per_step), key=_largest_first)),
        _if_telling(Times(before.core_wait_seconds, after.core_wait_seconds, None), whole),
        _if_telling(Times(before.tracer_seconds, after.tracer_seconds, None), whole),
        tuple(
            sorted(
                (each for each in changes if abs(each.times.more_seconds) >= _LEAST_CHANGE_SECONDS),
                key=_largest_first,
            )
        ),
        tuple(sorted(one_sided)),
        compare_peaks(before.report.memory, after.report.memory),
    )


def _if_telling(part: Times, whole: Times) -> Times | None:
    is_large = (
        part.more_seconds * whole.more_seconds > _LEAST_SHARE_OF_CHANGE * whole.more_seconds**2
    )
    return part if is_large and whole.noise_seconds and not whole.is_noise else None


def _largest_first(each: Change | ChangedCause) -> float:
    return -abs(each.times.more_seconds)


def _source(subject: Subject) -> SubjectKind:
    return "function" if subject.kind == "part" else subject.kind


def _by_key(
    costs: Iterable[tuple[Subject, Cost]], subjects: dict[Subject, Subject]
) -> dict[Subject, Cost]:
    found: dict[Subject, Cost] = {}
    for subject, cost in costs:
        subjects[subject.key] = subject
        so_far = found.get(subject.key, _NO_COST)
        found[subject.key] = Cost(so_far.seconds + cost.seconds, _joint_error(so_far, cost))
    return found


def _moves(old: Set[Subject], new: Set[Subject]) -> list[tuple[Subject, Subject]]:
    """Functions that are in another file now, as when the script was copied to try a fix."""
    by_name: dict[str, tuple[list[Subject], list[Subject]]] = defaultdict(lambda: ([], []))
    for key in old ^ new:
        if key.kind == "function":
            by_name[key.name.partition(" (")[0]][key in new].append(key)
    return [(gone[0], come[0]) for gone, come in by_name.values() if len(gone) == len(come) == 1]


def _joint_error(one: Cost, other: Cost) -> float | None:
    if one.error_seconds is None or other.error_seconds is None:
        return None
    return math.hypot(one.error_seconds, other.error_seconds)


def _times(before: Cost, after: Cost, whole: Times | None = None) -> Times:
    """What is not known by step is taken to vary as much as the whole does."""
    error, larger = _joint_error(before, after), max(before.seconds, after.seconds)
    noise = None if error is None else max(_STANDARD_ERRORS * error, _LEAST_NOISE_SHARE * larger)
    if whole and whole.noise_seconds is None:
        noise = None
    elif noise is None and whole and whole.noise_seconds:
        noise = larger * whole.noise_seconds / max(whole.before_seconds, whole.after_seconds)
    return Times(before.seconds, after.seconds, noise)


def _causes(before: Run, after: Run, whole: Times, is_per_step: bool) -> Iterator[ChangedCause]:
    old, new = ({_key_of(f): f for f in reversed(run.report.findings)} for run in (before, after))
    least = max(
        _LEAST_SHARE_OF_CHANGE * abs(whole.more_seconds),
        _LEAST_SHARE_OF_STEP * whole.before_seconds,
    )
    for key in old | new:
        costs = (
            f.lost_ns / 1e9 / (max(f.step_count, 1) if is_per_step else 1) if f else 0
            for f in (old.get(key), new.get(key))
        )
        times = Times(next(costs), next(costs), None)
        more = times.more_seconds * math.copysign(1, whole.more_seconds)
        # One that is much larger than the change has only come out from behind another.
        if least <= more <= abs(whole.more_seconds) / _LEAST_SHARE_OF_CHANGE / 2:
            yield ChangedCause((new if times.more_seconds > 0 else old)[key], times)


def _key_of(finding: Finding) -> Hashable:
    if isinstance(finding.evidence, Setting):
        return finding.evidence.name
    function = finding.cause.function
    # A job has one finding of each of these causes, whichever function has most of it.
    is_one = finding.cause.kind in ("data", "gc") or not function
    return (
        finding.kind,
        finding.cause.kind,
        None if is_one else function and function.qualified_name,
    )
