"""torch's profiler beside the program's own, and across fork."""

import os

import pytest

from support import dynolog
from support.workspace import torch_version

pytestmark = pytest.mark.torch


@pytest.mark.slow
def test_programs_all_threads_profiler_may_start_inside_a_range(workspace):
    if torch_version() < (2, 8):
        pytest.skip("profile_all_threads is new in torch 2.8")
    source = """
        import torch
        settings = torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
        profile = torch.autograd.profiler.profile(use_kineto=True, experimental_config=settings)
        with torch.profiler.record_function("step"):
            for _ in range(2000): torch.ones(1)
            profile.__enter__()
        profile.__exit__(None, None, None)
        print(torch.autograd.profiler._is_profiler_enabled)
    """
    trace = workspace.traced(source, "--log-torch", env={"MALLOC_MMAP_THRESHOLD_": "16384"})
    assert trace.counts["step"] == 1
    assert workspace.last.stdout == f"{torch_version() >= (2, 14)}\n"


@pytest.mark.slow
def test_child_forked_after_any_profiler_starts_none_and_the_trace_says_so(workspace):
    trace = workspace.traced(
        """
        import multiprocessing, torch
        with torch.autograd.profiler.profile():
            pass
        child = multiprocessing.get_context("fork").Process(target=lambda: torch.zeros(1))
        child.start()
        child.join()
        """,
        "--log-torch",
    )
    assert (trace.counts["torch.zeros"], trace.counts["aten::zeros"]) == (1, 0)
    assert trace.losses["forks_without_torch_events"] == 1
    assert "Start it with spawn" in workspace.last.stderr


@pytest.mark.slow
@pytest.mark.parametrize("warm_up", [0, 1])
def test_tracer_inside_the_programs_profiler_gives_way(workspace, warm_up):
    trace = workspace.self_traced(
        f"""
        import torch
        from distprof import Tracer
        schedule = torch.profiler.schedule(wait=0, warmup={warm_up}, active=2)
        with torch.profiler.profile(schedule=schedule) as profile:
            with Tracer(log_torch=True):
                torch.ones(1)
            profile.step()
            torch.ones(1)
        print(sum(event.name == "aten::ones" for event in profile.events()))
        """
    )
    assert workspace.last.stdout == f"{2 - warm_up}\n"
    assert (trace.counts["torch.ones"], trace.losses) == (1, {"torch_gave_way": 1})


@pytest.mark.slow
def test_profilers_on_other_threads_and_of_other_kinds_get_their_own_events(workspace):
    trace = workspace.traced(
        """
        import threading, torch, warnings
        warnings.simplefilter("ignore")
        def count(profiler):
            with profiler() as profile:
                torch.ones(1)
            print(sum(event.name == "aten::ones" for event in profile.function_events))
        thread = threading.Thread(target=count, args=[torch.autograd.profiler.profile])
        thread.start()
        thread.join()
        count(torch.autograd.profiler_legacy.profile)
        torch.zeros(1)
        """,
        "--log-torch",
    )
    assert workspace.last.stdout == "1\n1\n"
    assert trace.counts["aten::zeros"] == (torch_version() >= (2, 14))


@pytest.mark.slow
def test_forked_child_piles_up_nothing_and_may_run_its_own_profiler(workspace):
    trace = workspace.traced(
        """
        import os, torch
        def resident_mb():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
        one = torch.ones(1)
        if os.fork() == 0:
            before = resident_mb()
            for _ in range(300_000):
                one + one
            print(resident_mb() - before < 20)
            with torch.autograd.profiler.profile() as profile:
                one + one
            print([event.name for event in profile.function_events], flush=True)
            raise SystemExit
        assert os.wait()[1] == 0
        """,
        "--log-torch",
    )
    assert workspace.last.stdout == "True\n['aten::add']\n"
    assert (trace.counts["aten::ones"], trace.counts["aten::add"]) == (1, 0)
    assert "torch_windows_lost" not in trace.losses


@pytest.mark.parametrize("when", ["during", "after"])
def test_forked_child_exits_with_its_own_status_once_torchs_profiler_has_run(workspace, when):
    source = """
        import os, sys, torch
        from distprof import Tracer
        def fork(when):
            if when == sys.argv[1]:
                if os.fork() == 0:
                    print("buffered")
                    sys.exit(3)
                print(os.waitstatus_to_exitcode(os.wait()[1]))
        with Tracer(log_torch=True):
            fork("during")
        fork("after")
    """
    assert workspace.python(source, when).stdout == "buffered\n3\n"


@pytest.mark.slow
def test_dynologs_request_waits_for_our_window_and_our_next_one_is_whole(workspace):
    source = """
        import os, sys, time
        sys.path.append(sys.argv[1])
        from dynolog import Dynolog
        daemon = Dynolog()
        import torch
        from distprof import Tracer
        with Tracer("first.json", log_torch=True, quiet=True):
            daemon.await_poll()  # One may have been on its way since before our start.
            taken = daemon.ask_for_trace(milliseconds=100)
            daemon.await_poll()
            assert not taken.is_set()
            torch.ones(1)
        while not os.path.exists(f"dynolog_{os.getpid()}.json"):
            time.sleep(0.05)
        time.sleep(0.2)
        with Tracer(log_torch=True, quiet=True):
            torch.ones(1)
        os._exit(0)  # After an on-demand trace, Kineto may crash at exit, with or without us.
    """
    # Longer than importing torch takes, so that on 2.4 our start comes before Kineto's.
    env = dynolog.environment(workspace.path) | {"KINETO_DAEMON_INIT_DELAY_S": "4"}
    result = workspace.python(source, os.path.dirname(dynolog.__file__), env=env)
    assert "distprof" not in result.stderr
    for name in ("first.json", "trace.json"):
        assert workspace.trace(name).only("aten::ones").parent.name == "torch.ones"
