"""Runs one of slow_jobs.py's under torchrun: slow_job_runner.py NAME [traceml]"""

import itertools
import statistics
import sys
from pathlib import Path

import torch
import torch.distributed as dist

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/cases/jobs"))
from slow_jobs import JOBS

if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    job = JOBS[sys.argv[1]](dist.get_rank(), has_fault=True)
    if "traceml" in sys.argv:
        import traceml_ai

        traceml_ai.init(mode="auto")
        job.around_step = lambda: traceml_ai.trace_step(job.model)
    job.train()
    lengths = (end - start for start, end in itertools.pairwise(job.ends))
    Path(f"step-{dist.get_rank()}").write_text(str(statistics.median(lengths)))
    dist.destroy_process_group()
