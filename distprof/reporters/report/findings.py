"""A sentence for each kind of finding and cause."""

from __future__ import annotations

from typing import assert_never

from distprof.analysis.speed.findings import (
    Delay,
    Extent,
    Finding,
    Growth,
    HeavyStage,
    IdleDevice,
    Imbalance,
    Onset,
    Places,
    Recompiles,
    Setting,
    Stall,
    Syncs,
    TinyOperators,
)
from distprof.analysis.speed.latency_figures import Tail
from distprof.analysis.speed.layer_figures import HeavyLayer
from distprof.reporters import wording
from distprof.reporters.report.latencies import about_tail
from distprof.reporters.report.layers import about_layer
from distprof.reporters.report.overheads import about_overhead
from distprof.reporters.report.phrases import about_cause, cost_of, place_of, step_after, subject_of


def about_finding(finding: Finding) -> str:
    cost = cost_of(finding)
    match finding.evidence:
        case Delay(count, steady_steps, is_in_turn, onset):
            who = subject_of(finding) + " in turn" * is_in_turn
            what = f"{count} of {steady_steps} steps"
            if steady_steps is None:
                what = f"{count} collective{'s' * (count != 1)}" if count else "the job"
            after = step_after(finding, "Without that")
            return f"{who} delayed {what}, costing {cost}. {_why(finding)}{_since(onset)}{after}"
        case Stall(steady_steps, extent):
            when = f" in {len(finding.steps)} of {steady_steps} steps" if finding.steps else ""
            why, after = _why(finding, extent), step_after(finding, "Without that")
            return f"{subject_of(finding, extent)} lost {cost}{when}. {why}{after}"
        case Recompiles() as recompiles:
            return _about_recompiles(finding, recompiles)
        case HeavyStage() as stage:
            return _about_stage(finding, stage, cost)
        case Imbalance(least_ns, most_ns, is_of_batches):
            what, work = "Uneven work", "the model takes"
            if is_of_batches:
                what, work = "Uneven batches", "the model's forward and backward take"
            place = f", most of all {place_of(finding.cause)}" if finding.cause.function else ""
            return (
                f"{what} cost {cost}. Ranks wait for each other in turn, since {work} from "
                f"{wording.duration(least_ns)} to {wording.duration(most_ns)} a step{place}."
                f"{step_after(finding, 'With the same work spread evenly')}"
            )
        case IdleDevice(functions, operators):
            whose = f" of {wording.ranks(finding.ranks)}" * finding.culprits[0].is_rank
            return (
                f"The GPU{whose} had nothing to run while the host worked, costing {cost}."
                + f" The host spent that time in {_shares(functions)}." * bool(functions)
                + f" Its longest operators then: {_shares(operators)}." * bool(operators)
                + step_after(finding, "If the host kept ahead")
            )
        case Growth() as growth:
            return _about_growth(finding, growth)
        case Setting() | TinyOperators() | Syncs() as overhead:
            return about_overhead(finding, overhead)
        case HeavyLayer() as layer:
            return about_layer(finding, layer)
        case Tail() as tail:
            return about_tail(finding, tail)
        case _:
            assert_never(finding.evidence)


def _since(onset: Onset | None) -> str:
    if not onset:
        return ""
    return f" That {'has grown since' if onset.is_gradual else 'began at'} step {onset.step}."


def _about_growth(finding: Finding, growth: Growth) -> str:
    (after, before), step = wording.apart(*growth.steps_ns[::-1]), growth.onset.step
    where = about_cause(finding.cause, "much of that time")
    if growth.causes_ns:
        own_after, own_before = wording.apart(*growth.causes_ns[::-1])
        where = f"{about_cause(finding.cause)}: {own_before} at first, and {own_after} in the end"
    what = f"Steps went from {before} to {after} at step {step}"
    if growth.onset.is_gradual:
        what = f"Steps have grown from {before} to {after} since step {step}"
    return (
        f"{what}, costing {cost_of(finding)}. {subject_of(finding, growth.extent)} "
        f"{where}.{step_after(finding, 'Without the rise')}"
    )


def _shares(places: Places) -> str:
    names = (place_of(place).removeprefix("in ") for place, _ in places)
    return wording.listed(
        [f"{n} ({wording.percent(s)})" for n, (_, s) in zip(names, places, strict=True)]
    )


def _about_stage(finding: Finding, stage: HeavyStage, cost: str) -> str:
    names = {0: "The first stage", stage.stage_count - 1: "The last stage"}
    name = names.get(stage.stage, f"Stage {stage.stage}")
    busy, others = wording.apart(stage.busy_ns, stage.others_busy_ns)
    more = f" With the surplus gone, {wording.apart(stage.step_without_ns, 0)[0]}."
    if stage.step_with_even_batches_ns:
        more = f" With even batches too, {wording.apart(stage.step_with_even_batches_ns, 0)[0]}."
    after = step_after(finding, "With that moved to other stages") + more * bool(finding.step_count)
    return (
        f"{name}, {wording.ranks(finding.ranks)}, sets the pipeline's pace, costing {cost}. "
        f"It works {busy} where another works {others}, and "
        f"{about_cause(finding.cause, 'the surplus')}."
        f"{after if stage.can_move else step_after(finding, 'Without that')}"
    )


def _about_recompiles(finding: Finding, recompiles: Recompiles) -> str:
    count, total_ns, warm_up_ns = recompiles.count, recompiles.total_ns, recompiles.warm_up_ns
    times, reason = (f"{count} times", "last reason") if count > 1 else ("once", "reason")
    took, after = wording.duration(total_ns), step_after(finding, "Without that")
    if warm_up_ns >= total_ns:
        took, after = f"{took} of warm-up", ""
    elif warm_up_ns:
        took += f", {wording.duration(warm_up_ns)} of it in warm-up"
    return (
        f"{subject_of(finding)} recompiled {recompiles.function.label} {times}, which took {took}."
        f"{after} The {reason}: {recompiles.last_reason}"
    )


def _why(finding: Finding, extent: Extent | None = None) -> str:
    return f"{'Each' if extent or len(finding.ranks) > 1 else 'It'} {about_cause(finding.cause)}."
