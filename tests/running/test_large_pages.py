"""Pages of 64 kB, as on a GH200. QEMU cannot grow a mapped file with those, so they are feigned."""

import os


def test_pages_that_chunks_share_leave_the_programs_memory(workspace):
    shim = workspace.write("shim.cpp", 'extern "C" int getpagesize() { return 65536; }')
    compiler = os.environ.get("CXX", "c++").split()
    workspace.run(*compiler, "-shared", "-fPIC", shim, "-o", "shim.so")
    source = """
        import distprof, os, time
        def resident_megabytes():
            mappings = open("/proc/self/smaps").read().split(".calls")[1:]
            return sum(int(each.split("Rss:")[1].split()[0]) for each in mappings) / 1024
        distprof.Tracer(buffer_size="256MB").start()
        for _ in range(30_000):
            distprof.instant("filler", text=["x" * 1000] * 8)
        deadline = time.monotonic() + 20
        while resident_megabytes() > 9 and time.monotonic() < deadline:
            time.sleep(0.02)
        print(resident_megabytes(), flush=True)
        os._exit(0)
    """
    result = workspace.python(source, env={"LD_PRELOAD": str(workspace / "shim.so")})
    assert 0 < float(result.stdout) <= 9
