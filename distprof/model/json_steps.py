"""The steps in a JSON trace: distprof's, ProfilerStep ranges, an engine's or an optimizer's."""

import re

import numpy as np

from distprof.model.arrays import Rows
from distprof.model.events import Events, kernels_and_copies_in
from distprof.model.parts import STEP
from distprof.readers.json_traces import categories
from distprof.readers.json_traces.arguments import number_in, object_of

_STEP_NAME = re.compile(r"(?:step |ProfilerStep#)(\d{1,15})")
# The range around each run of the model: SGLang's, and vLLM's of several versions.
_ENGINE_STEPS = (
    re.compile(r"step\[[A-Z_]+( .*)?\]"),
    re.compile(r"execute_(\d+_)?context_\d+\(.*\)_generation_\d+\(.*\)|execute_new_\d+_cached_\d+"),
)
_ONLY_DECODES = re.compile(r"step\[(DECODE|IDLE)|execute_((\d+_)?context_0\(|new_0_)")
_LONGEST_GAP_FACTOR = 10
_WORK_CATEGORIES = (*categories.OPERATORS, "user_annotation")


def is_step(name: str) -> bool:
    return bool(_STEP_NAME.match(name))


def is_engine_step(name: str) -> bool:
    return any(each.fullmatch(name) for each in _ENGINE_STEPS)


def reads_prompts(name: str) -> bool:
    return is_engine_step(name) and not _ONLY_DECODES.match(name)


def steps_in(events: Events, is_ours: bool) -> Rows:
    """Unless they are ours, the events are those of one run of torch's profiler."""
    steps = _marked_steps(events)
    if is_ours:
        return steps
    if not len(steps):  # torch marks them only if it has a schedule.
        steps = _between_optimizer_steps(events)
        return steps if len(steps) else _engine_steps(events)
    # A profiler that stops right after its step() leaves a last step with nothing in it.
    work = events.labelled(lambda c, name: c in _WORK_CATEGORIES and "ProfilerStep#" not in name)
    is_empty = len(steps) > 1 and len(work) and work.starts.max() < steps["start"][-1]
    return steps[:-1] if is_empty else steps


def _marked_steps(events: Events) -> Rows:
    found = events.on_host().labelled(lambda c, name: c != "span" and _STEP_NAME.fullmatch(name))
    found = found.labelled(lambda category, _: category == "step") or found
    arguments = [object_of(text) for text in found.arguments()]
    steps = np.zeros(len(found), STEP)
    steps["number"] = [int(re.sub(r"\D", "", found.labels[label][1])) for label in found.label]
    steps["start"], steps["end"] = found.starts, found.ends
    steps["core_wait"] = [number_in(each, "core_wait_ns", -1) for each in arguments]
    steps["is_whole"] = ["unfinished" not in each for each in arguments]
    ordered: Rows = steps[np.argsort(steps["start"])]
    return ordered


def _engine_steps(events: Events) -> Rows:
    """Each lasts until the next, since sampling and scheduling lie outside its range."""
    found = events.on_host().labelled(
        lambda c, name: c == "user_annotation" and is_engine_step(name)
    )
    if not len(found):
        return np.zeros(0, STEP)
    ranges = found.intervals[np.argsort(found.starts, kind="stable")]
    # SGLang may have both kinds, one within the other.
    is_outer = np.append(True, ranges[1:, 0] >= np.maximum.accumulate(ranges[:-1, 1]))
    starts, ends = ranges[is_outer].T
    if len(periods := np.diff(starts)):
        # After a far longer gap, the engine had run out of requests.
        is_next = starts[1:] - ends[:-1] <= _LONGEST_GAP_FACTOR * np.median(periods)
        ends[:-1] = np.where(is_next, starts[1:], ends[:-1])
    if len(on_device := kernels_and_copies_in(events)):  # No later step waits for the last's work.
        ends[-1] = max(ends[-1], on_device.chosen().span()[1])
    steps = np.zeros(len(starts), STEP)
    # The profiler is started in a running engine, so there is no step 0 of start-up.
    steps["number"], steps["start"], steps["end"] = np.arange(len(steps)) + 1, starts, ends
    steps["core_wait"], steps["is_whole"] = -1, True
    return steps


def _between_optimizer_steps(events: Events) -> Rows:
    found = events.on_host().labelled(lambda _, name: name.startswith("Optimizer.step#"))
    if not len(found):
        return np.zeros(0, STEP)
    # Of several optimizers, the one whose first step ends last closes each round.
    label, ends = found.label, found.ends
    closer = max(np.unique(label), key=lambda each: ends[label == each].min())
    bounds = np.append(events.chosen().span()[0], np.unique(ends[label == closer]))
    steps = np.zeros(len(bounds) - 1, STEP)
    steps["number"], steps["start"], steps["end"] = np.arange(len(steps)), bounds[:-1], bounds[1:]
    steps["core_wait"], steps["is_whole"] = -1, True
    return steps
