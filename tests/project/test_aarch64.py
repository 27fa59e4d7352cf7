"""The clock and the format on aarch64, under emulation. scripts/test-aarch64 sets that up."""

import os
import signal

import pytest

from support.workspace import DISTPROF

PYTHON = os.environ.get("AARCH64_PYTHON")
EMULATED = (PYTHON, "-m", "distprof")

pytestmark = [
    pytest.mark.aarch64,
    pytest.mark.skipif(not PYTHON, reason="scripts/test-aarch64 runs these"),
]

# The calls wrap a ring of 1 MB, and the names have bytes that are negative as a signed char.
EVERY_RECORD = """
    import gc, os, threading, distprof
    def filler(): pass
    def größe_测试(): len("")
    for _ in range(100_000): filler()
    thread = threading.Thread(target=größe_测试, name="fädchen")
    thread.start()
    thread.join()
    with distprof.span("späne", sign=-1, text="\\x7f\\x80\\U0001f600"):
        distprof.instant("now")
        distprof.counter("loss", -0.5)
        gc.collect()
    distprof.step()
    if not os.fork():
        größe_测试()
        os._exit(0)
    os.wait()
"""


def record(workspace, source, *flags, command=EMULATED, **options):
    program = workspace.write("program.py", source)
    workspace.last = workspace.run(*command, *flags, program, **options)
    return workspace.trace()


def test_clock_is_the_virtual_counter_and_a_sleep_has_its_length(workspace):
    source = """
        import platform, time
        from distprof.capture import _recorder
        def nap():
            start = time.monotonic()
            time.sleep(0.5)
            return time.monotonic() - start
        ticks, start = _recorder.ticks(), time.monotonic()
        inside = nap()
        outside = time.monotonic() - start
        print(platform.machine(), ticks, start, inside, outside)
    """
    trace = record(workspace, source)
    machine, *numbers = workspace.last.stdout.split()
    ticks, start, inside, outside = map(float, numbers)
    assert machine == "aarch64"
    assert abs(ticks / 1e9 - start) > 1, "These are monotonic nanoseconds, and not the counter."
    assert inside - 1e-4 < trace.only("nap").seconds < outside + 1e-4
    assert 0.5 - 1e-4 < trace.only("time.sleep").seconds < inside + 1e-4


@pytest.mark.parametrize("writer", [EMULATED, DISTPROF], ids=["aarch64", "native"])
def test_both_machines_export_the_same_from_a_recording(workspace, writer):
    trace = record(workspace, EVERY_RECORD, "--buffer-size", "1MB", command=writer)
    in_thread, in_child = sorted(trace.named("größe_测试"), key=lambda each: each.start_ns)
    assert trace.thread_name(in_thread) == "fädchen" and in_child.pid != in_thread.pid
    assert trace.only("späne").args == {"sign": -1, "text": "\x7f\x80\U0001f600"}
    kept = trace.counts["filler"]
    assert kept < 100_000 <= kept + trace.losses["overwritten_calls"]

    reader = DISTPROF if writer is EMULATED else EMULATED
    workspace.run(*reader, "export", "trace.distprof", "-o", "other.json")
    assert workspace.trace("other.json").events == trace.events


def test_child_joins_on_the_same_clock(workspace):
    source = """
        import subprocess, sys
        def child(): pass
        def parent(): subprocess.run([sys.executable, __file__, "child"], check=True)
        child() if sys.argv[1:] else parent()
    """
    trace = record(workspace, source)
    parent, child = trace.only("parent"), trace.only("child")
    assert parent.pid != child.pid
    assert parent.start_ns < child.start_ns <= child.end_ns < parent.end_ns


def test_killed_program_keeps_its_open_stack(workspace):
    source = """
        import os
        def doomed(): os.kill(os.getpid(), 9)
        doomed()
    """
    trace = record(workspace, source, status=-signal.SIGKILL)
    assert trace.only("doomed").is_unfinished
    assert trace.only("doomed").callers() == ["<module>"]
