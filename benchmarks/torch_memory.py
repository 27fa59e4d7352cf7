"""What a long run with log_torch costs: python benchmarks/torch_memory.py [SECONDS]

A small transformer trains for that long, untraced and then inside a Tracer, which also exports.
"""

import contextlib
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from distprof import Tracer
from distprof.capture.profiler.torch_keeper import PAUSE_NAME

_QUARTERS = 4


def _peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def _make_step():
    import torch

    torch.set_num_threads(1)
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4)
    optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(2, 16, 32)

    def step():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def _train(seconds, output=None):
    step, steps, peaks = _make_step(), 0, []
    # The filter keeps the trace small enough to read here. Every event is still decoded.
    options = {"log_torch": True, "quiet": True, "max_events": 100_000}
    with Tracer(output, **options) if output else contextlib.nullcontext():
        for _ in range(_QUARTERS):
            deadline = time.monotonic() + float(seconds) / _QUARTERS
            while time.monotonic() < deadline:
                step()
                steps += 1
            peaks.append(_peak_mb())
    print(json.dumps({"steps": steps, "peaks": peaks, "with_export": _peak_mb()}))


def _measure(*arguments):
    command = [sys.executable, __file__, "train", *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main(seconds="45"):
    # In the working folder, since the temporary one may be in memory.
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as folder:
        output = Path(folder, "trace.json")
        plain, traced = _measure(seconds), _measure(seconds, output)
        events = json.loads(output.read_bytes())["traceEvents"]
        sizes = [path.stat().st_size for path in Path(folder).glob("*/*.torch-*.json")]
    pauses = [event["dur"] / 1e6 for event in events if event["name"] == PAUSE_NAME]
    extra = ", ".join(f"{peak - plain['with_export']:.0f}" for peak in traced["peaks"])
    print(f"steps: {plain['steps']:,} untraced, {traced['steps']:,} traced")
    print(f"peak extra RSS by the end of each quarter: {extra} MB")
    print(f"with the export: {traced['with_export'] - plain['with_export']:.0f} MB")
    print(f"torch's files: {len(sizes)}, {sum(sizes) / 1e6:.0f} MB")
    median = statistics.median(pauses)
    print(f"pauses in the trace: {len(pauses)}, median {median:.2f} s, longest {max(pauses):.2f} s")


if __name__ == "__main__":
    _train(*sys.argv[2:]) if sys.argv[1:2] == ["train"] else main(*sys.argv[1:])
