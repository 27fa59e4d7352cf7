"""The time and memory of a whole command."""

import subprocess
import sys

# A child's peak memory starts from its parent's, so a small process does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def seconds_and_megabytes(*command):
    """The memory is the peak of its largest process."""
    report = subprocess.check_output([sys.executable, "-c", _MEASURE, *command], text=True)
    seconds, peak_kib = map(float, report.split())
    return seconds, peak_kib * 1024 / 1e6
