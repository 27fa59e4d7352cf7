"""What each tool adds to Python programs. Ratios have their 95% interval."""

import statistics

import tools
from figures import confidence, ratios
from rounds import measure
from workloads import python_workloads

_TOOLS = (tools.Distprof, tools.VizTracer, tools.Trace0, tools.CProfile)
_FLOORS = (tools.BareStamp, tools.EmptyCallback)


def _rows_of(name, run, c_calls, folder, rounds):
    kinds = [
        k for k in _TOOLS + _FLOORS if k.is_installed() and not (c_calls and k is tools.Trace0)
    ]
    timings = measure(run, [kind(folder, c_calls) for kind in kinds], rounds)
    calls, untraced_ns = timings.recorded["distprof"], statistics.median(timings.untraced)
    for tool, slowdowns in timings.slowdowns.items():
        added = timings.added(tool)
        yield {
            "workload": name,
            "events": "Python and C" if c_calls else "Python",
            "tool": tool,
            "calls recorded": timings.recorded[tool],
            "ns added per call": round(statistics.median(added) * untraced_ns / calls, 1),
            "of untraced": confidence(slowdowns, 2),
            "distprof adds, of this": confidence(ratios(timings.added("distprof"), added), 2),
        }


def rows(folder, rounds, workloads=python_workloads):
    return [
        row
        for name, run in workloads().items()
        for c_calls in (False, True)
        for row in _rows_of(name, run, c_calls, folder, rounds)
    ]
