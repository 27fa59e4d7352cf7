"""`distprof export` of fib, from its start to its exit, with the slowest and fastest run."""

import re
import sys
import time

from fib import fib
from figures import extremes
from processes import seconds_and_megabytes

import distprof

_CALLS = {29: 1_664_079, 34: 18_454_929}


def _record(folder, n):
    tracer = distprof.Tracer(folder / f"fib-{n}.json")
    tracer.start()
    fib(n)
    tracer.stop()
    return folder / f"fib-{n}.distprof"


def _count_calls(path):
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(1 << 24) + file.readline(), b"")
        return sum(len(re.findall(rb'"name": ?"fib \(', block)) for block in blocks)


def _export(recording, output):
    output.unlink(missing_ok=True)
    flags = "--quiet", "--max-events=0", "-o", output
    return seconds_and_megabytes(sys.executable, "-m", "distprof", "export", recording, *flags)


def _plain_write_seconds(path, size):
    """What the machine takes to put that many bytes in a file."""
    path.unlink()
    block, start = bytes(256 << 10), time.perf_counter()
    with path.open("wb") as file:
        for _ in range(size // len(block)):
            file.write(block)
    return time.perf_counter() - start


def rows(folder, rounds):
    table, smaller_peaks = [], {}
    for n, calls in _CALLS.items():
        recording = _record(folder, n)
        recorded_bytes = sum(file.stat().st_size for file in recording.iterdir())
        for suffix in (".json", ".pftrace"):
            output = folder / f"exported{suffix}"
            times, peaks = zip(*(_export(recording, output) for _ in range(rounds)), strict=True)
            if suffix == ".json" and _count_calls(output) != calls:
                raise SystemExit(f"the export of fib({n}) lacks calls")
            size = output.stat().st_size
            floors = [_plain_write_seconds(output, size) for _ in range(rounds)]
            table.append(
                {
                    "calls": calls,
                    "recorded bytes per call": round(recorded_bytes / calls, 1),
                    "format": suffix,
                    "bytes per call": round(size / calls, 1),
                    "million slices a second": extremes((calls / s / 1e6 for s in times), 1),
                    "seconds": extremes(times, 2),
                    "a plain write, seconds": extremes(floors, 2),
                    "peak MB": round(max(peaks)),
                    "memory, of the smaller": round(
                        max(peaks) / smaller_peaks.setdefault(suffix, max(peaks)), 2
                    ),
                }
            )
            output.unlink()
    return table
