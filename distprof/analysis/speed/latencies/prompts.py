"""An engine's steps that read prompts are far longer than those that decode, and rightly so."""

from __future__ import annotations

import numpy as np

from distprof.analysis.profile.job import Job
from distprof.analysis.replay.nodes import steps_at
from distprof.model.arrays import Integers
from distprof.model.json_steps import reads_prompts
from distprof.model.process import Process
from distprof.model.spans import NamedSpans


def prompt_steps(job: Job, process: Process) -> Integers:
    """Their numbers. Only torch's own traces have an engine's steps."""
    if job.has_recordings or job.profile(process).trains or not len(process.steps):
        return np.zeros(0, np.int64)
    ranges = NamedSpans.joined(
        part.ranges(reads_prompts, process.main_tid) for part in process.parts
    )
    places = steps_at(process.steps, ranges.rows["start"])
    return np.unique(process.steps[places[places >= 0], 0])
