"""Draws the chart in docs/performance.md: python benchmarks/chart.py RESULTS.json CHART.svg"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

# The colours stay apart for colour-blind readers, and so do the shapes in print.
_STYLES = {
    "empty callback": {"color": "#777777", "marker": "|", "s": 150},
    "distprof": {"color": "#0072b2", "marker": "o", "s": 55, "zorder": 3},
    "trace0": {"color": "#009e73", "marker": "^", "s": 40},
    "VizTracer": {"color": "#d55e00", "marker": "s", "s": 35},
    "cProfile": {"color": "#cc79a7", "marker": "D", "s": 25},
}
_PANELS = {"Python": "Python calls", "Python and C": "Python and C calls"}


def _draw(axes, rows, workloads):
    for tool, style in _STYLES.items():
        own = [row for row in rows if row["tool"] == tool]
        ratios = [row["of untraced"]["median"] for row in own]
        axes.scatter(ratios, [workloads.index(row["workload"]) for row in own], label=tool, **style)
    axes.set_yticks(range(len(workloads)), workloads)
    axes.set_xlabel("time, of untraced (less is better)")
    axes.set_axisbelow(True)
    axes.grid(color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)


def main(results_path, chart_path):
    results = json.loads(Path(results_path).read_text())
    rows = results["per-call"] + results["suite"]
    workloads = list(dict.fromkeys(row["workload"] for row in rows))[::-1]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "distprof"})
    figure, panels = plt.subplots(
        1, 2, figsize=(9, 3.8), sharex=True, sharey=True, layout="constrained"
    )
    for axes, (events, title) in zip(panels, _PANELS.items(), strict=True):
        _draw(axes, [row for row in rows if row["events"] == events], workloads)
        axes.set_title(title)
    panels[0].set_xlim(left=1)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False
    )
    figure.savefig(chart_path, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
