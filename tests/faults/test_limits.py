"""A limit on files, descriptors, memory or threads may cost the trace, and never the job."""

import os
import resource

import pytest

from support.faults import command_for, each_way, without_privileges

PROGRAM = """
    import contextlib, os, resource, signal, sys, threading
    def work(): pass
    def last(): pass
    def main():
        for _ in range(100_000): work()
        last()
    def limit(name, value):
        resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (value, value))
    def use_every_descriptor():
        limit("NOFILE", 64)
        with contextlib.suppress(OSError):
            while True: os.open(os.devnull, os.O_RDONLY)
    def call_new_functions():
        for number in range(2000): exec(f"def f{number}(): pass\\nf{number}()")
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
"""


def run(workspace, way, source, **options):
    command = command_for(workspace, way, PROGRAM, source, "\nprint('done'); sys.exit(3)")
    result = workspace.run(*command, status=3, **options)
    assert result.stdout.endswith("done\n") and "Traceback" not in result.stderr
    return result


def limited(kind, value):
    return lambda: resource.setrlimit(kind, (value, value))


@each_way
@pytest.mark.parametrize("is_from_start", [False, True])
def test_file_size_limit_sends_no_signal(workspace, way, is_from_start):
    options = {"preexec_fn": limited(resource.RLIMIT_FSIZE, 500_000)} if is_from_start else {}
    result = run(workspace, way, "limit('FSIZE', 500_000); main()", **options)
    assert "cannot grow (File too large)" in result.stderr
    assert (workspace / "trace.json").exists() or "The recording is kept" in result.stderr
    assert workspace.exported("trace.distprof").only("last").callers()[0] == "main"


@pytest.mark.parametrize("way", ["tracer", "armed"])
def test_file_size_limit_of_zero_leaves_the_job_untraced(workspace, way):
    result = run(workspace, way, "", preexec_fn=limited(resource.RLIMIT_FSIZE, 0))
    assert "runs untraced" in result.stderr and "File too large" in result.stderr


def test_neither_a_new_block_nor_a_message_sends_a_signal(workspace):
    source = """
    from distprof import Tracer
    os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT), 2)
    limit("FSIZE", 0)
    with Tracer(): pass
    reader, writer = os.pipe()
    os.close(reader), os.dup2(writer, 2), signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with Tracer(): pass
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, ())
    """
    run(workspace, "plain", source)


@each_way
def test_program_that_uses_every_descriptor_loses_no_call_and_no_name(workspace, way):
    source = """
    use_every_descriptor(), call_new_functions(), main()
    if not (pid := os.fork()):
        last(), os._exit(0)
    os.waitpid(pid, 0)
    """
    result = run(workspace, way, source)
    assert "grow" not in result.stderr
    if way == "tracer":  # It exports inside the program.
        assert "The recording is kept" in result.stderr
        workspace.distprof("export")
    counts = workspace.trace().counts
    assert (counts["work"], counts["f1999"], counts["last"]) == (100_000, 1, 2)


def test_block_without_a_free_descriptor_runs_untraced(workspace):
    source = """
    from distprof import Tracer
    use_every_descriptor()
    with Tracer(): work()
    """
    assert "Too many open files" in run(workspace, "plain", source).stderr


@each_way
def test_files_on_reused_descriptors_are_neither_written_nor_closed(workspace, way):
    source = """
    import atexit
    os.closerange(0, 1024)
    files = [os.open(f"own{number}", os.O_RDWR | os.O_CREAT) for number in range(32)]
    assert files == list(range(32))
    atexit.register(lambda: [os.write(file, b"mine") for file in files])
    call_new_functions(), main()
    if not (daemon := os.fork()):
        os.setsid(), main(), os._exit(0)
    os.waitpid(daemon, 0)
    """
    workspace.run(*command_for(workspace, way, PROGRAM, source))
    assert [path.read_text() for path in workspace.path.glob("own*")] == ["mine"] * 32
    counts = workspace.trace().counts
    assert (counts["work"], counts["f1999"], counts["last"]) == (200_000, 1, 2)


@each_way
def test_recording_leaves_most_of_a_limited_address_space_to_the_program(workspace, way):
    source = "import mmap; mmap.mmap(-1, 700 << 20).close(); last()"
    run(workspace, way, source, preexec_fn=limited(resource.RLIMIT_AS, 1 << 30))
    assert workspace.trace().only("last")


@each_way
def test_program_that_runs_out_of_memory_can_go_on(workspace, way):
    source = """
    import mmap
    def descend(depth): return depth and descend(depth - 1)
    with open("/proc/self/statm") as sizes:
        limit("AS", int(sizes.read().split()[0]) * mmap.PAGESIZE + (8 << 20))
    functions = [eval(f"lambda: {number}".rjust(number % 7)) for number in range(300)]
    held = None
    for size in (1 << 20, 1 << 14, 1 << 10, 600, 100):
        try:
            while True: held = bytes(size), held
        except MemoryError:
            pass
    for function in functions:
        try:
            function(), descend(50)
        except MemoryError:
            pass
    del held
    last()
    """
    run(workspace, way, source)
    assert workspace.exported("trace.distprof").only("last")


def test_block_that_can_have_no_thread_is_traced_and_says_what_it_lacks(workspace):
    if os.getuid() == 0 and "4294967295" not in open("/proc/self/uid_map").read():  # noqa: SIM115
        pytest.skip("root has no limit on threads, and there is no other user to become")
    source = """
    from distprof import Tracer
    if os.getuid() == 0: os.setresuid(65534, 0, 0)  # The kernel counts by the real user.
    limit("NPROC", 0)
    with Tracer(): main()
    """
    result = run(workspace, "plain", source, preexec_fn=without_privileges)
    assert result.stderr.count("cannot start a thread") == 1
    assert workspace.trace().counts["work"] == 100_000


def test_child_whose_lock_failed_is_not_taken_for_dead(workspace):
    shim = workspace.write("no_lock.cpp", 'extern "C" int flock(int, int) { return -1; }')
    workspace.run(
        *os.environ.get("CXX", "c++").split(), "-shared", "-fPIC", shim, "-o", "no_lock.so"
    )
    source = """
    import subprocess
    code = "print(flush=True), input(), [abs(1) for _ in range(50_000)]"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = os.environ | {"LD_PRELOAD": "./no_lock.so"}
    child = subprocess.Popen([sys.executable, "-c", code], env=env, **pipes)
    child.stdout.readline()
    for _ in range(3): subprocess.run([sys.executable, "-c", ""])  # Each has the parent tidy up.
    child.communicate(b"\\n")
    assert child.returncode == 0
    """
    run(workspace, "command", source)
    assert workspace.trace().counts["builtins.abs"] == 50_000
