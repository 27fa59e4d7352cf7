"""Percentiles and tails: in traces with exact times, and in real programs."""

import json
import random
import shlex
import sys
from dataclasses import replace

import numpy as np
import pytest

from distprof.analysis.profile.job import Job
from distprof.analysis.speed.diagnosis import diagnose
from distprof.analysis.speed.latencies.percentiles import Lengths
from distprof.analysis.speed.latencies.summary import Latencies
from distprof.cli import export
from distprof.common.errors import InputError
from distprof.model.trace import Trace
from support.places import CASES, REAL_TRACES
from support.reports import read_report
from support.simulated_job import LIBRARY, write_job

FAULTS = CASES / "jobs" / "tail_faults.py"
STEP = {"train module forward": 10, "train backward": 15, "train step": 5}
SLOW = (40, 140)
LIBRARY_CALLS = LIBRARY | {
    "call": "Module._wrapped_call_impl (torch/nn/modules/module.py:1690)",
    "listen": "BaseServer._handle_request_noblock (socketserver.py:305)",
}


def tails(report):
    return [each for each in report["findings"] if each["kind"] == "tail"]


def name_of(text):
    return text.partition(" ")[0].rpartition(".")[2]


def event(category, name, tid, start_ms, length_ms):
    place = {"pid": 1, "tid": tid, "ts": start_ms * 1000, "dur": length_ms * 1000}
    return {"ph": "X", "cat": category, "name": name, **place}


def calls(path, tid, start_ms, length_ms):
    """As in support/simulated_job.py, but on any thread."""
    for name in path.split(" "):
        if name == "gc":
            yield event("gc", "gc (generation 2)", tid, start_ms, length_ms)
        elif "." in name:
            yield event("c", name, tid, start_ms, length_ms)
        else:
            label = LIBRARY_CALLS.get(name, f"{name} (serve.py:1)")
            yield event("python", label, tid, start_ms, length_ms)


def write_server(path, work_of, count=200, gap_of=lambda number: 1, has_steps=False):
    """A thread for each request, which does what `work_of(number)` gives within `handle`."""
    events, now = [], 10
    for number in range(count):
        before = now
        start = now = now + gap_of(number)
        inner = []
        for work, length in work_of(number).items():
            inner += calls(work, 100 + number, now, length) if length else ()
            now += length
        events += [*calls("handle", 100 + number, start, now - start), *inner]
        events += calls("listen", 1, start - 0.1, 0.1)
        events += [event("step", f"step {number}", 2, before, now - before)] * has_steps
    events += calls("main", 1, 0, now + 10)
    events += calls("wait", 1, now + 1, 1)
    process = {"pid": 1, "name": "serve.py", "role": "other"}
    summary = {"processes": [process], "own_files": ["serve.py"], "losses": {}}
    path.write_text(json.dumps({"traceEvents": events, "distprof": summary}))
    return path


@pytest.fixture
def served(tmp_path):
    def report(extra_of, **options):
        def work_of(number):
            return extra_of(number) | {"parse": 1, "call module torch.mm": 9}

        return read_report([write_server(tmp_path / "server.json", work_of, **options)])

    return report


@pytest.fixture
def trained(tmp_path):
    def report(extra_of, **options):
        options = {"ranks": 1, "steps": 201} | options
        return read_report(
            [write_job(tmp_path / "job.json", lambda *at: extra_of(*at) | STEP, **options)]
        )

    return report


def test_percentiles_are_exact_for_one_process_and_close_for_several():
    lengths = np.random.default_rng(0).integers(1, 10**9, 12_345)
    ordered, whole = np.sort(lengths), Lengths.of(lengths)
    assert (whole.percentile(50), whole.percentile(99)) == (ordered[6172], ordered[12_221])
    joined = Lengths.joined([Lengths.of(each) for each in np.array_split(lengths, 7)])
    assert (joined.size, joined.longest_ns) == (12_345, ordered[-1])
    assert ordered[12_159] <= joined.percentile(99) <= ordered[12_283]


def test_a_server_gets_percentiles_and_the_cause_of_its_tail(served):
    report = served(
        lambda number: {"prepare reload_vocab read": 150 * (number in SLOW), "prepare": 1}
    )
    (row,) = report["latencies"]
    assert row == {
        "name": "handle (serve.py:1)",
        "kind": "handler",
        "unit": "call",
        "count": 200,
        "p50_seconds": 0.011,
        "p99_seconds": 0.161,
        "max_seconds": 0.161,
    }
    (found,) = report["findings"]
    assert (found["kind"], found["function"]) == ("tail", "reload_vocab (serve.py:1)")
    assert found["message"] == (
        "2 of 200 calls of handle (serve.py:1) took about 161 ms, where the median is 11 ms. Each "
        "spent 150 ms in reload_vocab (serve.py:1), which the usual ones never call. That cost "
        "300 ms, 12% of the time in all of them."
    )
    assert found["advice"].startswith("Try ") and found["advice"].endswith("\n" + found["command"])


@pytest.mark.parametrize(
    ("extra_of", "words"),
    [
        (lambda n: {"look_up": 1, "look_up json.loads": 90 * (n in SLOW)}, "-> json.loads, which"),
        (lambda n: {"gc": 90 * (n in SLOW)}, "collecting garbage"),
        (lambda n: {"reload_vocab wait": 90 * (n in SLOW)}, "in reload_vocab"),
    ],
)
def test_a_cause_may_be_a_library_or_a_wait(served, extra_of, words):
    (found,) = served(extra_of)["findings"]
    assert words in found["message"] and found["lost_seconds"] == pytest.approx(0.18, abs=0.005)


@pytest.mark.parametrize(
    "extra_of",
    [
        pytest.param(lambda n: {"load": 500 * (n == 0)}, id="warm-up"),
        pytest.param(lambda n: {"load": 100 * (n in (1, 2, 4, 9))}, id="a cache fills"),
        pytest.param(lambda n: {"load": 500 * (n == 90)}, id="once"),
        pytest.param(lambda n: {"load": 100 * (n % 4 == 0)}, id="usual work"),
        pytest.param(lambda n: {"load": 100 * (n > 190)}, id="a new level"),
        pytest.param(lambda n: {"tidy": 0.1 + 100 * (n % 50 == 9)}, id="noise in one place"),
        pytest.param(lambda n: {"tidy": (n % 20 == 0) + 100 * (n in SLOW)}, id="noise, rare call"),
        pytest.param(lambda n: {"get wait": 100 * (n in SLOW)}, id="a queue"),
        pytest.param(lambda n: {"socket.recv": 100 * (n in SLOW)}, id="a socket"),
        pytest.param(lambda n: {"wait_for_work time.sleep": 100 * (n in SLOW)}, id="a named wait"),
    ],
)
def test_what_is_no_tail(served, extra_of):
    assert tails(served(extra_of)) == []


def test_noise_anywhere_is_no_tail(tmp_path):
    for seed in range(5):
        chance = random.Random(seed)

        def work_of(number, chance=chance):
            work = {"parse": 1, "call module torch.mm": 9, "log": 0.5 * (number % 10 == 0)}
            return {k: ms + (ms and 80 * (chance.random() < 0.05)) for k, ms in work.items()}

        assert read_report([write_server(tmp_path / "server.json", work_of)])["findings"] == []


def test_a_threaded_servers_steps_have_its_work_and_its_idle_time_is_no_fault(served):
    report = served(lambda n: {}, gap_of=lambda n: 2000 if n in SLOW else 1, has_steps=True)
    assert {round(step["forward_seconds"], 4) for step in report["steps"]} == {0.009}
    assert (report["bound"]["by"], report["findings"]) == ("compute", [])
    assert report["bound"]["parts"]["idle_seconds"] == pytest.approx(0.021, abs=0.001)


def test_a_servers_stall_gives_way_to_its_tail(tmp_path):
    def work_of(number):
        return {"reload_vocab": 500 * (number in SLOW), "call module torch.mm": 9}

    job = Job(Trace.read([write_server(tmp_path / "server.json", work_of, has_steps=True)]))
    (found,) = diagnose(job).findings
    latencies, stall = Latencies(job), replace(found, kind="stall")
    latencies.add(*job.leaders)
    assert list(latencies.findings([], [stall])) == latencies.without_replaced([], [stall]) == []
    assert [each.kind for each in latencies.findings([], [])] == ["tail"]


def test_a_few_slow_steps_are_priced_by_the_replay(trained):
    report = trained(lambda rank, step: {"main rebuild_index": 100 * (step in SLOW)})
    (found,) = report["findings"]
    assert (found["kind"], name_of(found["function"])) == ("tail", "rebuild_index")
    assert (found["steps"], round(found["lost_seconds"], 3)) == (list(SLOW), 0.2)
    assert [row["count"] for row in report["latencies"]] == [200]


def test_a_tail_is_laid_to_the_rank_that_has_it(trained):
    report = trained(lambda rank, step: {"rebuild": 100 * (rank == 1 and step in SLOW)}, ranks=3)
    (found,) = report["findings"]
    assert (found["kind"], found["ranks"], round(found["lost_seconds"], 3)) == ("tail", [1], 0.2)


def test_a_tail_that_holds_nobody_up_costs_nothing(trained):
    def extra_of(rank, step):
        return {"rebuild": 100 * (step in SLOW)} if rank else {"prepare": 100}

    assert tails(trained(extra_of, ranks=2)) == []


@pytest.mark.parametrize(
    ("path", "length", "kinds"),
    [
        ("rebuild", 1000, ["stall"]),
        ("main gc", 300, ["gc"]),
        ("keep save", 300, ["checkpoint"]),
        ("keep save", 100, []),
    ],
)
def test_what_has_a_finding_of_its_own_is_not_told_again(trained, path, length, kinds):
    report = trained(lambda rank, step: {path: length * (step in SLOW)})
    assert [each["kind"] for each in report["findings"]] == kinds


@pytest.mark.parametrize(("wait_ms", "count"), [(0, 1), (100, 0), (None, 0)])
def test_a_function_that_only_took_longer_must_have_had_a_core(trained, wait_ms, count):
    def is_slow(step):
        return step % 50 == 20

    report = trained(
        lambda rank, step: {"collate": 1 + 100 * is_slow(step)},
        core_wait_of=lambda rank, step: wait_ms if is_slow(step) else 0,
    )
    assert [each["difference"] for each in tails(report)] == ["longer"] * count


def exported_by(command):
    program, name, *arguments = shlex.split(command)
    assert (program, name, export.main(arguments)) == ("distprof", "export", 0)
    with open(arguments[-1]) as file:
        return [name_of(each["name"]) for each in json.load(file)["traceEvents"]]


def test_the_command_exports_one_from_a_json_trace_with_an_odd_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_server(tmp_path / "-it's a.json", lambda n: {"reload": 90 * (n in SLOW), "run": 9})
    (found,) = read_report([path])["findings"]
    names = exported_by(found["command"])
    assert (names.count("handle"), names.count("reload")) == (1, 1)
    with pytest.raises(InputError, match="It lasts from 0 to"):
        export.main([str(path), "--between", "1h:", "-o", "none.json"])


@pytest.mark.parametrize("text", ["3", "2:1", "1:1", "a:b", "nan:"])
def test_a_stretch_of_time_must_make_sense(text):
    with pytest.raises(Exception, match="a stretch of time"):
        export.main(["trace.json", "--between", text])


@pytest.mark.parametrize(
    "names",
    [
        ["execute_context_1(888)_generation_0(0)"],
        ["execute_32_context_0(sq0sk0)_generation_32(sq32sk55)", "step[DECODE bs=32]"],
        ["step[EXTEND bs=1 toks=9]"],
    ],
)
def test_an_engines_ranges_are_steps_without_the_time_that_it_had_no_requests(tmp_path, names):
    starts = [0, 10, 20, 30, 1000, 1010]
    events = [event("user_annotation", n, 1, start, 8) for start in starts for n in names]
    (path := tmp_path / "engine.json").write_text(json.dumps({"traceEvents": events}))
    report = read_report([path])
    assert [round(step["seconds"] * 1000) for step in report["steps"]] == [10, 10, 10, 8, 10, 8]
    assert [(row["name"], row["count"]) for row in report["latencies"]] == [("step", 6)]


@pytest.mark.skipif(not REAL_TRACES.is_dir(), reason="the public traces are not here")
@pytest.mark.parametrize("pattern", ["sglang*", "vllm*", "b200*"])
def test_the_public_traces_of_engines_have_a_step_with_all_their_kernels(pattern):
    report = read_report(sorted((REAL_TRACES / "tracelens").glob(pattern)))
    assert report["steady_steps"] == 1
    assert sum(each["steady_calls"] for each in report["kernels"]) == report["gpu"][0]["kernels"]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("case", "unit", "count", "function"),
    [
        ("pool", "call", 100, "reload_vocab"),
        ("loop span", "span", 100, "reload_vocab"),
        ("blocked_event_loop", "turn", 300, "reload_vocab"),
        ("awaited", "span", 100, "reload_vocab"),
        slow("loop", "call", 100, "reload_vocab"),
        slow("blocked_event_loop span", "span", 100, "reload_vocab"),
        slow("processes", "call", 100, "reload_vocab"),
        slow("inline", "call", 100, "look_up"),
        slow("slow_store", "call", 100, "fetch"),
        slow("long_answers", "span", 100, "predict"),
        slow("server", "call", 100, "reload_vocab"),
        slow("batches", "pass", 99, "reload_vocab"),
        slow("training", "step", 199, "reload_vocab"),
        slow("ranges", "span", 100, "reload_vocab"),
    ],
)
def test_a_real_tail_is_found_alike_in_a_recording_and_its_export(
    workspace, monkeypatch, case, unit, count, function
):
    workspace.distprof(
        "-o", "a run.json", *["--log-torch"] * (case == "ranges"), FAULTS, *case.split()
    )
    monkeypatch.chdir(workspace.path)
    reports = [read_report([workspace / name]) for name in ("a run.distprof", "a run.json")]
    for report in reports:
        (found,) = tails(report)
        assert (found["latency"]["unit"], found["latency"]["count"]) == (unit, count)
        assert name_of(found["function"]) == function
        assert function in exported_by(found["command"])
    assert reports[0]["latencies"] == [
        pytest.approx(row, abs=2e-6) for row in reports[1]["latencies"]
    ]


@pytest.mark.parametrize(
    "case", ["waiting", "warm_up", slow("paused span"), slow("server step healthy")]
)
def test_a_healthy_program_has_percentiles_and_no_tail(workspace, case):
    workspace.distprof(FAULTS, *case.split())
    report = read_report([workspace / "trace.distprof"])
    assert report["latencies"] and not tails(report)


@pytest.mark.slow
def test_torchs_own_trace_has_the_tail_of_its_ranges(workspace):
    workspace.run(sys.executable, FAULTS, "ranges", "profile")
    (found,) = tails(read_report([workspace / "torch.json"]))
    assert (found["latency"]["name"], found["function"]) == ("request", "reload_vocab")
