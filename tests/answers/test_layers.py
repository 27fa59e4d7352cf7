"""Time by nn.Module path, and the finding about a layer that takes most of it."""

import itertools
import json
import pickle
from pathlib import Path

import pytest

from distprof.analysis.profile.job import Job
from distprof.analysis.speed.layers.rank_layers import measure
from distprof.cli.report import analyse
from distprof.model import module_calls
from distprof.model.trace import Trace
from distprof.reporters.report.layers import layers_sections
from support.ranks import run_ranks
from support.reports import read_report
from support.workspace import Workspace

TESTS = Path(__file__).parents[1]
PRELUDE = f"""
import sys; sys.path += [{str(TESTS)!r}, {str(TESTS / "cases/jobs")!r}]
import torch, layer_faults
from distprof import Tracer
"""
NODE = "autograd::engine::evaluate_function: "
MAIN, AUTOGRAD = 1, 2


def layers_in(path):
    return {each["name"]: each for each in read_report([path])["modules"]}


def layer_findings(path):
    return [each for each in read_report([path])["findings"] if each["kind"] == "layer"]


def text_of(path):
    sections = layers_sections(analyse([path]).report)
    return "\n".join(line for title, lines in sections for line in (title, *lines))


def passes_of(layer):
    """In µs."""
    return round(layer["forward_seconds"] * 1e6), round(layer["backward_seconds"] * 1e6)


class Written:
    """A trace as torch.profiler writes it, whose times are known exactly. They are in µs."""

    def __init__(self, has_gpu=False):
        self.events, self.now, self._has_gpu = [], 1000, has_gpu
        self._numbers, self._correlations = itertools.count(), itertools.count(1)

    def add(self, category, name, start, tid=MAIN, **arguments):
        event = {"ph": "X", "cat": category, "name": name, "pid": MAIN, "tid": tid, "ts": start}
        self.events.append(event | {"dur": self.now - start, "args": arguments})

    def work(self, length, tid, kernel="gemm"):
        """With a GPU, the host launches a kernel and waits for it."""
        if self._has_gpu:
            tie, start = {"correlation": next(self._correlations)}, self.now
            self.now += 10
            self.add("cuda_runtime", "cudaLaunchKernel", start + 2, tid, **tie)
            place = {"pid": 0, "tid": 7, "ts": self.now, "dur": length}
            details = tie | {"device": 0, "stream": 7}
            self.events.append(
                {"ph": "X", "cat": "kernel", "name": kernel, "args": details} | place
            )
        start, self.now = self.now, self.now + length
        if self._has_gpu:
            self.add("cuda_runtime", "cudaStreamSynchronize", start, tid)

    def operator(self, name, length, tid=MAIN, shapes=((4, 8), ())):
        start, number = self.now, next(self._numbers)
        self.work(length, tid)
        sequence = {"Sequence number": number, "Fwd thread id": 0}
        self.add("cpu_op", name, start, tid, **sequence, **{"Input Dims": shapes})
        return number

    def module(self, name, start):
        self.add("python_function", f"nn.Module: {name}", start - 0.001)

    def node(self, number, length):
        start, tid = self.now, AUTOGRAD if self._has_gpu else MAIN
        self.work(length, tid)
        sequence = {"Sequence number": number, "Fwd thread id": 1}
        self.add("cpu_op", NODE + "MmBackward0", start, tid, **sequence)

    def step(self, number, lengths, inside=lambda: None):
        """Backward takes twice as long as forward."""
        start, made = self.now, []
        self.now += 1
        for index, length in enumerate(lengths):
            self.now, begun = self.now + 1, self.now + 1
            made.append((self.operator("aten::linear", length), 2 * length))
            inside()
            self.module(f"Linear_{index}", begun)
        made.append((self.operator("aten::mul", 50), 70))
        self.module("Net_0", start + 1)
        made.append((self.operator("aten::sum", 30), 30))  # Outside the model.
        begun = self.now
        for each in reversed(made):
            self.node(*each)
        self.add("python_function", "torch/_tensor.py(1): backward", begun)
        self.now += 1
        self.add("user_annotation", f"ProfilerStep#{number}", start)

    def save(self, folder):
        (folder / "written.json").write_text(json.dumps({"traceEvents": self.events}))
        return folder / "written.json"


def written(folder, lengths_in_step, has_gpu=False):
    trace = Written(has_gpu)
    for number in range(1, 6):
        trace.step(number, lengths_in_step(number))
    return trace.save(folder)


@pytest.mark.parametrize("has_gpu", [False, True])
def test_figures_and_gain_are_those_that_were_written(tmp_path, has_gpu):
    path = written(tmp_path, lambda _: [100] * 4 + [5000] + [100] * 5, has_gpu)
    layers = layers_in(path)
    assert {each["time_of"] for each in layers.values()} == {"gpu" if has_gpu else "host"}
    assert ("GPU's time" if has_gpu else "host's time") in text_of(path)
    heavy, model = layers["Linear_4"], layers["Net_0"]
    assert passes_of(heavy) == (5000, 10000)
    assert heavy["shapes"] == [{"name": "aten::linear [4, 8]", "seconds": pytest.approx(0.015)}]
    assert model["backward_seconds"] == pytest.approx((2 * 5900 + 70) / 1e6)
    assert model["operators"] == [{"name": "aten::mul", "seconds": pytest.approx(120e-6)}]
    (finding,) = layer_findings(path)
    assert finding["module"] == "Linear_4" and finding["advice"].startswith("Try ")
    assert finding["lost_seconds"] == pytest.approx(5 * (15000 - 300) / 1e6, rel=0.01)


@pytest.mark.parametrize(
    "lengths_in_step",
    [
        lambda _: [5000],
        lambda _: [5000, 100, 100],
        lambda _: [100] * 48,
        lambda _: [5000, 4000] + [100] * 8,
        lambda number: [50_000 if number == 4 else 100] + [100] * 9,
    ],
    ids=["one layer", "few layers", "like layers", "two heavy ones", "slow in one step"],
)
def test_no_layer_is_blamed(tmp_path, lengths_in_step):
    path = written(tmp_path, lengths_in_step)
    assert layers_in(path) and not layer_findings(path)


def test_like_layers_share_a_row_unless_one_is_slow(tmp_path):
    text = text_of(written(tmp_path, lambda _: [100] * 17 + [900] + [100] * 30))
    assert "Linear_* (47 of Linear)" in text and "Linear_17" in text
    assert len(text.splitlines()) < 12


@pytest.mark.parametrize("has_gpu", [False, True])
def test_a_collective_is_no_work_of_the_layer_that_calls_it(tmp_path, has_gpu):
    trace = Written(has_gpu)

    def communicate():
        start = trace.now
        trace.work(9000, MAIN, "ncclDevKernel_AllReduce")
        trace.add("cpu_op", "_c10d_functional::wait_tensor", start)

    for number in range(1, 4):
        trace.step(number, [100, 100], communicate)
    assert round(layers_in(trace.save(tmp_path))["Linear_0"]["forward_seconds"] * 1e6) == 100


def test_another_threads_numbers_do_not_take_a_layers_backward(tmp_path):
    trace = Written()
    for number in range(1, 4):
        trace.step(number, [100, 200, 300])
    clash = next(each for each in trace.events if each["name"] == "aten::sum")
    for event in [each for each in trace.events if each["name"] == "aten::linear"][::3]:
        trace.events.append(event | {"tid": 9, "ts": clash["ts"], "dur": 1})
    assert layers_in(trace.save(tmp_path))["Linear_0"]["backward_seconds"] == pytest.approx(200e-6)


def test_backward_is_unknown_if_its_makers_are_missing(tmp_path):
    trace = Written()
    for number in range(1, 4):
        trace.step(number, [100, 200])
    trace.events = [each for each in trace.events if each["name"] != "aten::linear"]
    assert layers_in(trace.save(tmp_path))["Linear_0"]["backward_seconds"] is None


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One process makes them all, since importing torch takes longer than any."""
    workspace = Workspace(tmp_path_factory.mktemp("layers"))
    workspace.python(
        PRELUDE
        + """
from concurrent.futures import ThreadPoolExecutor
from support import simulated_kineto as gpu
layer_faults.train("checkpointed", 1)  # Its imports would be most of a trace.
with Tracer("operators.json", log_torch=True, record_shapes=True):
    layer_faults.train("large_head", 4)
with Tracer("modules.json", with_modules=True):
    layer_faults.train("transformer", 3)
with Tracer("plain.json"):
    layer_faults.train("transformer", 3)

backward, pool = torch.Tensor.backward, ThreadPoolExecutor(1)
torch.Tensor.backward = lambda loss: pool.submit(backward, loss).result()
for name in ("checkpointed", "reentrant"):
    with Tracer(f"{name}.json", log_torch=True):
        layer_faults.train(name, 3)

class Launch(torch.autograd.Function):
    forward = staticmethod(lambda context, x: (gpu.launch(), x.clone())[1])
    backward = staticmethod(lambda context, x: (gpu.launch(), gpu.launch(), x)[2])
class OnGpu(torch.nn.Module):
    def forward(self, x):
        gpu.launch("ncclDevKernel_AllReduce")
        return Launch.apply(x)
model = torch.nn.Sequential(torch.nn.Linear(2, 2), OnGpu())
optimizer = torch.optim.SGD(model.parameters(), lr=0)
gpu.use()
with Tracer("gpu.json", log_torch=True):
    for _ in range(4):
        model(torch.ones(2)).sum().backward()
        optimizer.step()

torch.Tensor.backward = backward
with torch.profiler.profile(with_stack=True) as profile:
    layer_faults.train("checkpointed", 1)
profile.export_chrome_trace("torch.json")
"""
    )
    yield workspace
    workspace.end_processes()


@pytest.mark.torch
def test_real_runs(runs, monkeypatch):
    layers = layers_in(runs / "operators.distprof")
    head = layers["lm_head"]
    assert (head["class"], head["parent"], head["calls"]) == ("Linear", "Language", 1)
    assert head["shapes"][0]["name"] == "aten::linear [16, 16, 32] [40000, 32] [40000]"
    assert layers["Language"]["operators"][0]["name"] == "aten::cross_entropy_loss"
    assert all(each["backward_seconds"] > 0 for each in layers.values())
    whole = layers["Language"]["forward_seconds"] + layers["Language"]["backward_seconds"]
    assert sum(each["self_seconds"] for each in layers.values()) == pytest.approx(whole)
    (finding,) = layer_findings(runs / "operators.distprof")
    assert (finding["module"], finding["loss_module"]) == ("lm_head", "Language")

    for name in ("operators", "modules", "checkpointed", "reentrant", "gpu"):
        recorded, exported = (layers_in(runs / f"{name}.{kind}") for kind in ("distprof", "json"))
        assert recorded.keys() == exported.keys()
        for path, key in itertools.product(recorded, ("forward_seconds", "backward_seconds")):
            expected = pytest.approx(recorded[path][key] or 0, rel=0.01, abs=2e-5)
            assert (exported[path][key] or 0) == expected

    alone = layers_in(runs / "modules.distprof")
    assert alone.keys() == layers.keys()
    assert {each["backward_seconds"] for each in alone.values()} == {None}

    for name in ("checkpointed", "reentrant"):
        again = layers_in(runs / f"{name}.distprof")
        assert again.keys() == layers.keys() and {each["calls"] for each in again.values()} == {1}
        assert all(each["backward_seconds"] > 0 for each in again.values())
        assert again["blocks.3.mlp.1"]["parent"] == "blocks.3.mlp"

    torchs = layers_in(runs / "torch.json")
    assert len(torchs) == len(layers) and torchs["Block_3.Sequential_3.GELU_3"]["backward_seconds"]

    on_gpu = layers_in(runs / "gpu.distprof")
    assert passes_of(on_gpu["1"]) == (5, 10)
    assert passes_of(on_gpu["0"]) == (0, 0)

    job = Job(Trace.read([runs / "operators.distprof"]))
    assert len(pickle.dumps(list(measure(job, job.leaders[0])))) < 30_000
    monkeypatch.delattr(module_calls, "_recorded")  # Without marks, the calls are not read again.
    assert layers_in(runs / "plain.distprof") == {}


@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "blamed"),
    [
        ("large_table", ["embedding"]),
        ("wide_block", ["blocks.2.norm.1"]),
        *((each, []) for each in ("linear", "mlp", "transformer", "resnet", "reentrant")),
    ],
)
def test_planted_and_healthy_models(workspace, model, blamed):
    workspace.distprof("--log-torch", TESTS / "cases/jobs/layer_faults.py", model)
    assert [each["module"] for each in layer_findings(workspace / "trace.distprof")] == blamed


@pytest.mark.torch
@pytest.mark.slow
def test_a_wait_for_a_late_rank_is_charged_to_no_layer(workspace):
    """One wait is in a layer's forward, and DDP's is inside a checkpoint's backward."""
    run_ranks(
        workspace,
        """
        from torch.utils.checkpoint import checkpoint
        class Meeting(torch.nn.Module):
            def forward(self, x):
                dist.barrier()
                return x * 2
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.meeting = torch.nn.Linear(8, 8), Meeting()
            def forward(self, x):
                return self.meeting(checkpoint(self.first, x, use_reentrant=True))
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(Net())
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        with Tracer(log_torch=True):
            for _ in range(5):
                time.sleep(0.4 * rank)
                loss = model(torch.ones(8, requires_grad=True)).sum()
                time.sleep(0.4 * rank)
                loss.backward()
                optimizer.step()
        """,
    )
    report = read_report([workspace / "trace.distprof"])
    step_seconds = min(each["seconds"] for each in report["steps"][1:])
    assert sum(each["self_seconds"] for each in report["modules"]) < step_seconds / 10
