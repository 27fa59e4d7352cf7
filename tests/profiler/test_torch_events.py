"""torch's events among our calls, and what torch's profiler must never do to the program."""

import os
import subprocess
import sys

import pytest

from support.workspace import torch_version

pytestmark = pytest.mark.torch


def assert_inside(trace, operator, callers, count):
    found = trace.named(operator)
    assert len(found) == count
    assert {tuple(each.callers()[: len(callers)]) for each in found} == {tuple(callers)}


@pytest.mark.slow
def test_example_trains_the_same_and_shows_operators_inside_their_calls(workspace, pytestconfig):
    example = pytestconfig.rootpath / "examples" / "train.py"
    plain = workspace.run(sys.executable, example)
    traced = workspace.distprof("--log-torch", "--quiet", example)
    assert (traced.stdout, traced.stderr) == (plain.stdout, plain.stderr)
    trace = workspace.trace()
    assert trace.check_in_perfetto()["flows"] > 100
    assert set(trace.losses) <= {"folded_slices", "missing_c_returns"}
    linear = trace.named("aten::linear")
    assert linear
    assert {each.parent.name for each in linear} == {"torch._C._nn.linear"}
    assert all("forward" in each.callers() for each in linear)
    assert trace.counts["Optimizer.step#AdamW.step"] == trace.counts["train_step"] == 12


def test_every_operator_lies_in_its_call_on_every_thread_in_every_window(workspace):
    workspace.python(
        """
        import threading, time, torch
        from distprof import Tracer
        matrix = torch.ones(2, 2)
        def multiply(): torch.mm(matrix, matrix)
        def work():
            for _ in range(1000):
                multiply()
        for number in range(4):
            barrier = threading.Barrier(2)
            early = threading.Thread(target=lambda: (barrier.wait(), work()))
            early.start()
            with Tracer(f"{number}.json", log_torch=True):
                late = threading.Thread(target=work)
                late.start()
                barrier.wait()
                work()
                early.join()
                late.join()
                time.sleep(number * 0.2)
        """
    )
    for number in range(4):
        trace = workspace.trace(f"{number}.json")
        assert_inside(trace, "aten::mm", ["torch.mm", "multiply"], 3000)
        assert "distprof.clock" not in trace.counts


@pytest.mark.slow
def test_operators_nest_in_python_calls_when_c_calls_are_ignored(workspace):
    source = "import torch\ndef multiply(m): return m @ m\nmultiply(torch.ones(2, 2))"
    trace = workspace.traced(source, "--log-torch", "--ignore-c-function")
    assert_inside(trace, "aten::mm", ["aten::matmul", "multiply"], 1)


def test_torch_is_not_imported_ahead_of_the_program(workspace):
    trace = workspace.traced(
        """
        import importlib.util, os, sys
        assert "torch" not in sys.modules
        assert importlib.util.find_spec("torch").loader.get_filename("torch")
        os.environ["OMP_NUM_THREADS"] = "1"
        import torch
        assert torch.get_num_threads() == 1
        assert type(torch.__loader__).__name__ == "SourceFileLoader"
        assert "torch._dynamo" not in sys.modules and "KINETO_LOG_LEVEL" not in os.environ
        torch.ones(1)
        """,
        "--log-torch",
    )
    assert trace.counts["aten::ones"] == 1


def test_cuda_is_not_initialised_or_synchronised(workspace):
    trace = workspace.self_traced(
        """
        import os, torch
        from distprof import Tracer
        torch.cuda.is_available = lambda: True
        torch.cuda._lazy_init = torch.cuda.synchronize = lambda *_: os.abort()
        with Tracer(log_torch=True):
            torch.ones(1)
        """
    )
    assert trace.counts["aten::ones"] == 1


@pytest.mark.slow
def test_gpu_driver_starts_only_after_the_program_has_chosen_its_devices(workspace):
    """A stand-in for the driver's library reports when CUDA's runtime first loads it."""
    probe = "import torch; raise SystemExit(not torch.version.cuda)"
    if workspace.run(sys.executable, "-c", probe, status=None).returncode:
        pytest.skip("this torch is not built for CUDA")
    workspace.write(
        "driver.cpp",
        """
        #include <cstdio>
        #include <cstdlib>
        extern "C" int cuDriverGetVersion(int* version) {
            const char* devices = getenv("CUDA_VISIBLE_DEVICES");
            fprintf(stderr, "driver sees %s\\n", devices ? devices : "everything");
            *version = 1000;
            return 0;
        }
        """,
    )
    build = ["c++", "-shared", "-fPIC", "driver.cpp", "-o", "libcuda.so.1"]
    subprocess.run(build, cwd=workspace.path, check=True)
    source = """
        import os, sys, torch
        from distprof import Tracer
        from distprof.capture.profiler import torch_api
        torch_api.GPU_DEVICE_NODES[:] = sys.argv[1:]
        def multiply(matrix): torch.mm(matrix, matrix)
        with Tracer(log_torch=True):
            os.environ["CUDA_VISIBLE_DEVICES"] = "3"
            multiply(torch.ones(2, 2))
            os.wait() if os.fork() else os._exit(0)
    """
    env = {"LD_LIBRARY_PATH": str(workspace.path), "CUDA_VISIBLE_DEVICES": "0"}
    assert "driver sees 0" in workspace.python(source, env=env).stderr

    trace = workspace.self_traced(source, os.devnull, env=env)
    assert "driver sees 3" in workspace.last.stderr
    assert "driver sees 0" not in workspace.last.stderr
    assert "forked children cannot use CUDA" in workspace.last.stderr
    assert_inside(trace, "aten::ones", ["torch.ones"], 1)
    assert_inside(trace, "aten::mm", ["torch.mm", "multiply"], 1)
    assert trace.losses == {}


def test_wait_for_a_gpu_is_bounded_and_only_for_those_in_use(workspace):
    trace = workspace.self_traced(
        """
        import threading, torch
        from distprof import Tracer
        def hang(device):
            print("synchronising", device, flush=True)
            threading.Event().wait()
        with Tracer(log_torch=True, stop_timeout=0.5):
            torch.ones(1)
            torch.cuda.is_initialized = lambda: True
            torch.cuda.device_count = lambda: 4
            torch._C._cuda_hasPrimaryContext = lambda device: device == 2
            torch.cuda.set_device = lambda device: print("using", device)
            torch.cuda.synchronize = hang
        """
    )
    assert workspace.last.stdout == "using 2\nsynchronising 2\n"
    assert "still busy after 0.3 s" in workspace.last.stderr
    assert (trace.counts["aten::ones"], trace.losses) == (1, {"gpu_waits_timed_out": 1})


def test_gpu_events_that_stop_early_are_reported(workspace):
    trace = workspace.self_traced(
        """
        import torch
        from distprof import Tracer
        from distprof.capture.profiler import torch_api
        torch_api.devices_in_use = lambda: [0]
        torch_api.synchronize = lambda device: None
        with Tracer(log_torch=True):
            torch.ones(1)
        """
    )
    assert trace.losses == {"gpu_windows_cut_short": 1}
    assert "GPU events of program.py stop early" in workspace.last.stderr


def test_invalid_json_from_torch_does_not_cost_the_trace(workspace):
    trace = workspace.self_traced(
        """
        import torch
        from distprof import Tracer
        with Tracer(log_torch=True):
            torch.autograd._add_metadata_json("note", '"a "quoted" {value"')
            with torch.profiler.record_function('say "hi", "there": {'):
                torch.ones(1)
        """
    )
    assert trace.counts["aten::ones"] == 1
    assert [each.category for each in trace.slices if each.name.endswith(": {")] == [
        "user_annotation"
    ]
    trace.check_in_perfetto()


@pytest.mark.slow
def test_unreadable_or_unsaved_window_costs_only_torchs_events(workspace):
    source = "import os, torch\ndef work(): torch.ones(1)\nwork()\n"
    trace = workspace.traced(source + "os._exit(0)", "--log-torch")
    assert (trace.counts["work"], trace.losses["torch_windows_lost"]) == (1, 1)
    assert "torch's events are missing" in workspace.last.stderr

    workspace.traced(source, "--log-torch")
    (window,) = (workspace / "trace.distprof").glob("*.torch-1.json")
    window.write_text("junk")
    trace = workspace.exported("trace.distprof")
    assert (trace.counts["work"], trace.losses["torch_windows_damaged"]) == (1, 1)


@pytest.mark.slow
def test_torch_without_its_private_api_loses_only_its_events(workspace):
    trace = workspace.self_traced(
        """
        import torch
        from distprof import Tracer
        del torch._C._autograd._prepare_profiler
        with Tracer(log_torch=True):
            torch.ones(1)
        """
    )
    assert (trace.counts["torch.ones"], trace.losses) == (1, {"torch_failures": 1})
    assert "calls are still traced" in workspace.last.stderr


def test_stop_is_safe_while_other_threads_run_operators(workspace):
    result = workspace.python(
        """
        import threading, time, torch
        from distprof import Tracer
        torch.set_num_threads(1)
        done = threading.Event()
        def work(size):
            matrix = torch.ones(size, size)
            while not done.is_set():
                (matrix @ matrix).sum()
        threads = [threading.Thread(target=work, args=[size]) for size in (8, 800)]
        for thread in threads: thread.start()
        for _ in range(10):
            with Tracer(log_torch=True, quiet=True):
                time.sleep(0.02)
        done.set()
        """,
        env={"MALLOC_MMAP_THRESHOLD_": "16384"},
    )
    # Some versions take the GIL inside an operator, which is then still open at the stop.
    assert all("events have a gap" in line for line in result.stderr.splitlines())
    workspace.trace().check_in_perfetto()


def test_range_that_outlives_a_window_does_not_crash_the_next(workspace):
    trace = workspace.self_traced(
        """
        import torch
        from distprof import Tracer
        with Tracer(log_torch=True) as tracer:
            with torch.profiler.record_function("open"):
                for _ in range(2000): torch.ones(1)
                tracer.save("early.json")
            torch.zeros(1)
        """,
        env={"MALLOC_MMAP_THRESHOLD_": "16384"},
    )
    assert (trace.counts["open"], trace.counts["aten::ones"]) == (1, 2000)
    assert trace.counts["aten::zeros"] == 1


def test_stop_in_the_middle_of_an_operator_does_not_crash_the_next_window(workspace):
    trace = workspace.self_traced(
        """
        import torch
        from distprof import Tracer
        from distprof.capture.profiler import torch_events
        with Tracer(log_torch=True) as tracer:
            for _ in range(2000): torch.ones(1)
            doubled = torch.ones(1, requires_grad=True) * 2
            doubled.register_hook(lambda _: tracer.save("early.json") and None)
            doubled.backward()
            torch_events.tend(False)
            torch.arange(1)
        """,
        env={"MALLOC_MMAP_THRESHOLD_": "16384"},
    )
    assert "aten::arange" in trace.counts
    assert ("torch_restarts_refused" in trace.losses) == (torch_version() < (2, 14))


@pytest.mark.slow
def test_operators_too_short_to_measure_are_not_taken_for_open_ones(workspace):
    trace = workspace.self_traced(
        """
        import torch
        from distprof import Tracer
        matrix = torch.ones(2, 2)
        for products in (20_000, 1):
            with Tracer(log_torch=True, max_events=100):
                for _ in range(products): torch.mm(matrix, matrix)
        """
    )
    assert (trace.counts["aten::mm"], trace.losses) == (1, {})


@pytest.mark.slow
def test_nested_tracer_gets_torchs_events_and_leaves_the_outer_ones(workspace):
    outer = workspace.traced(
        """
        import torch
        from distprof import Tracer
        torch.ones(1)
        with Tracer("inner.json", log_torch=True):
            torch.ones(1)
        torch.ones(1)
        """,
        "--log-torch",
    )
    assert_inside(outer, "aten::ones", ["torch.ones"], 3)
    assert_inside(workspace.trace("inner.json"), "aten::ones", ["torch.ones"], 1)
    assert workspace.trace("inner.json").losses == {}


@pytest.mark.slow
def test_marks_change_no_compiled_graph_and_read_no_tensor(workspace):
    if torch_version() < (2, 8):
        pytest.skip("this torch cannot compile the `with` block of a user-defined class")
    trace = workspace.self_traced(
        """
        import distprof, torch
        graphs = []
        def backend(graph, inputs):
            graphs.append(graph)
            return graph.forward
        @torch.compile(backend=backend, fullgraph=True)
        def model(x):
            with distprof.span("inside"):
                distprof.instant("inside")
                return x + 1
        model(torch.ones(1))
        with distprof.Tracer():
            with distprof.span("outside", input=torch.ones(2, 3, device="meta")):
                distprof.counter("loss", model(torch.ones(1)).requires_grad_())
        print(len(graphs))
        """
    )
    assert workspace.last.stdout == "1\n"
    assert trace.only("outside").args == {"input": "Tensor((2, 3), torch.float32, meta)"}
    assert [event["args"]["value"] for event in trace.with_phase("C")] == [2]


@pytest.mark.slow
def test_profiler_starts_off_the_main_thread_without_kinetos_complaint(workspace):
    source = """
        import ctypes, threading, torch
        from distprof import Tracer
        def multiply(): torch.mm(torch.ones(2, 2), torch.ones(2, 2))
        def work():
            with {}:
                libc = ctypes.CDLL(None)
                libc.fputs(b"from C\\n", ctypes.c_void_p.in_dll(libc, "stderr"))
                multiply()
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        """
    plain = workspace.python(source.format("torch.autograd.profiler.profile(use_kineto=True)"))
    assert "External init callback must run in same thread" in plain.stderr
    trace = workspace.self_traced(source.format("Tracer(log_torch=True, quiet=True)"))
    assert workspace.last.stderr == "from C\n"
    assert_inside(trace, "aten::mm", ["torch.mm", "multiply", "work"], 1)
