"""What each tool adds to training steps, while it records. Ratios have their 95% interval."""

import os
import pickle
import statistics
import subprocess
import sys
from pathlib import Path

import tools
import workloads
from figures import confidence, ratios
from rounds import measure

_TOOLS = (
    tools.Distprof,
    tools.VizTracer,
    tools.Trace0,
    tools.CProfile,
    tools.EmptyCallback,
    tools.DistprofWithTorch,
    tools.TorchProfiler,
    tools.TorchProfilerWithStack,
)
_STEPS_PER_RUN = {"train": 3, "gpt2": 1, "ddp": 3}


def _measure(name, step, folder, rounds):
    def run():
        for _ in range(_STEPS_PER_RUN[name]):
            step()

    return measure(run, [kind(folder, True) for kind in _TOOLS if kind.is_installed()], rounds)


def _rank_main(folder, rounds):
    timings = _measure("ddp", workloads.make_ddp_step(), folder, rounds)
    (folder / f"ddp-{os.environ['RANK']}.pickle").write_bytes(pickle.dumps(timings))
    os._exit(0)  # Before torch 2.14, gloo's threads can abort an orderly exit.


def _measure_two_ranks(folder, rounds):
    launch = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    subprocess.run(
        [sys.executable, *launch, __file__, folder, str(rounds)], env=environment, check=True
    )
    return pickle.loads((folder / "ddp-0.pickle").read_bytes())


def rows(folder, rounds):
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    results = {"train": _measure("train", workloads.make_train_step(), folder, 3 * rounds)}
    results["gpt2"] = _measure("gpt2", workloads.make_gpt2_step(), folder, rounds)
    results["ddp"] = _measure_two_ranks(folder, rounds)
    return [
        {
            "workload": name,
            "tool": tool,
            "calls recorded": timings.recorded[tool],
            "untraced step, ms": round(
                statistics.median(timings.untraced) / _STEPS_PER_RUN[name] / 1e6, 1
            ),
            "of untraced": confidence(slowdowns, 2),
            "of torch.profiler": confidence(
                ratios(slowdowns, timings.slowdowns["torch.profiler"]), 2
            ),
        }
        for name, timings in results.items()
        for tool, slowdowns in timings.slowdowns.items()
    ]


if __name__ == "__main__":
    _rank_main(Path(sys.argv[1]), int(sys.argv[2]))
