"""What each tool adds to programs from pyperformance. Ratios are of added time, with quartiles."""

import per_call
from workloads import pyperformance_workloads


def rows(folder, rounds):
    return per_call.rows(folder, rounds, pyperformance_workloads)
