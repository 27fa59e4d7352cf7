"""What each tool adds to programs from pyperformance. Ratios have their 95% interval."""

import per_call
from workloads import pyperformance_workloads


def rows(folder, rounds):
    return per_call.rows(folder, rounds, pyperformance_workloads)
