"""Large traces are written by a second thread."""

import gzip
import json
import resource
import threading

import pytest

from distprof.export.write_behind import WriteBehind

BLOCK = 1 << 20
MANY_CALLS = """
    def work(): pass
    for _ in range(120_000): work()
"""


def test_blocks_arrive_in_order_though_their_buffer_is_reused():
    buffer, seen, threads = bytearray(BLOCK), [], set()

    def write(block):
        seen.append(block[0])
        threads.add(threading.get_ident())

    with WriteBehind(write) as behind:
        for buffer[0] in range(50):
            behind.write(memoryview(buffer))
    assert seen == list(range(50)) and len(threads) == 2


@pytest.mark.parametrize("failing", [0, 10, 49])
def test_an_error_reaches_the_caller_and_nothing_follows_it(failing):
    seen = []

    def write(block):
        seen.append(block[0])
        if block[0] == failing:
            raise OSError("full")

    with pytest.raises(OSError, match="full"), WriteBehind(write) as behind:
        for number in range(50):
            behind.write(memoryview(bytes([number]) * BLOCK))
    assert seen == list(range(failing + 1))


def test_a_large_trace_is_whole_or_leaves_the_old_one(workspace):
    assert workspace.traced(MANY_CALLS).counts["work"] == 120_000
    workspace.distprof("export", "trace.distprof", "-o", "packed.json.gz")
    plain = (workspace / "trace.json").read_bytes()
    packed = gzip.decompress((workspace / "packed.json.gz").read_bytes())
    assert json.loads(packed)["traceEvents"] == json.loads(plain)["traceEvents"]

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8 * BLOCK, 8 * BLOCK))

    result = workspace.distprof("export", "trace.distprof", status=1, preexec_fn=limit)
    assert "trace.json: File too large" in result.stderr
    assert (workspace / "trace.json").read_bytes() == plain
    assert not list(workspace.path.glob(".distprof-*"))


@pytest.mark.parametrize("ending", ["pass", "tracer.save('first.json')"])
def test_the_writer_works_as_python_exits_and_shows_in_no_trace(workspace, ending):
    source = f"""
    import distprof
    tracer = distprof.Tracer()
    tracer.start(){MANY_CALLS}    {ending}
    """
    trace = workspace.self_traced(source)
    assert trace.counts["work"] == 120_000
    assert len({each.tid for each in trace.slices}) == 1
