"""What distprof report --html puts in its file, and where it will write. It needs no browser."""

import html
import json
import re
import resource

import numpy as np
import pytest

from distprof.analysis.speed import call_trees
from distprof.analysis.speed.figures import StepParts
from distprof.analysis.speed.step_times import PARTS
from distprof.cli import report
from distprof.common.errors import OptionError, OutputError
from distprof.integrations._ipython.output import bundle_of
from distprof.reporters.page.step_grid import MOST_CELLS, RankMeans, StepGrid
from distprof.reporters.page.tables import tables_of
from support import recorded_files
from support.simulated_job import write_job


def content_of(trace):
    page = trace.with_name("report.html")
    report.main([str(trace), "--html", str(page)])
    return content_in(page.read_text())


def content_in(page):
    return json.loads(re.search(r'id="content">(.*)</script>', page)[1])


def frames_of(trace):
    """Each one's name, depth and microseconds."""
    flames, frames = content_of(trace)["flames"], []
    for parent, name, total, _ in flames["graphs"][0]["frames"]:
        depth = frames[parent][1] + 1 if frames else 0
        frames.append((flames["names"][name][0].partition(" (")[0], depth, total))
    return frames


@pytest.fixture
def trace(tmp_path):
    return write_job(tmp_path / "job.json", lambda rank, step: {"work": 10})


@pytest.mark.parametrize(("ranks", "steps"), [(1024, 300), (2, 100_000)])
def test_a_large_grid_is_bounded_and_keeps_its_one_slow_step(ranks, steps):
    numbers, slow_rank, slow_step = np.arange(steps) * 2, ranks * 2 // 3, steps * 2 // 3
    grid = StepGrid([f"rank {rank}" for rank in range(ranks)], numbers.tolist(), 1)
    for rank in range(ranks):
        split = np.full((steps, len(PARTS)), 1000)
        split[slow_step, 0] += 9000 * (rank == slow_rank)
        grid.add(rank, numbers, split)
    data = grid.as_json()
    measure = data["measures"][PARTS[0]]
    cells = np.array(measure["cells"])
    assert cells[:, 1:].size <= MOST_CELLS and len(json.dumps(data)) < 800_000
    ((row, column),) = np.argwhere(cells != 1)
    offset = measure["worstRanks"][row][column] if measure["worstRanks"] else 0
    assert (cells[row, column], row * data["ranksPerRow"] + offset) == (10, slow_rank)
    step = data["columns"][column]["first"] + measure["worstSteps"][row][column]
    assert step == data["columns"][column]["slowest"] == 2 * slow_step


def test_a_step_that_a_rank_lacks_is_not_drawn_as_zero():
    grid = StepGrid(["rank 0", "rank 1"], [1, 2], 1)
    grid.add(0, np.array([1, 2]), np.full((2, len(PARTS)), 1000))
    grid.add(1, np.array([1]), np.full((1, len(PARTS)), 3000))
    assert grid.as_json()["measures"]["data"]["cells"] == [[1, 1], [3, None]]
    assert [each.parts.data for each in grid.rank_means()] == [1e-6, 3e-6]


def test_a_cut_table_of_ranks_keeps_the_one_that_waits_least(trace):
    parts = StepParts(*[1.0] * len(PARTS))
    ranks = [RankMeans(f"rank {rank}", 1.0, 1.0, parts, 1.0) for rank in range(1024)]
    ranks[700] = ranks[700]._replace(parts=parts._replace(communication=0.0))
    table = tables_of(report.analyse([trace]).report, ranks)[0]
    assert len(table["rows"]) < 200 and "rank 700" in [row[0] for row in table["rows"]]


def test_a_deep_stack_still_shows_where_its_time_goes(tmp_path):
    calls = " ".join(f"f{depth}" for depth in range(400))
    frames = frames_of(write_job(tmp_path / "job.json", lambda *_: {calls: 10}, 1, 3))
    assert max(frames, key=lambda frame: frame[1]) == ("f399", call_trees.DEEPEST, 20_000)


def test_a_wide_tree_keeps_its_widest_frames(tmp_path):
    work = {f"f{index}": 1 for index in range(call_trees.MOST_FRAMES + 100)} | {"outer last": 5}
    frames = frames_of(write_job(tmp_path / "job.json", lambda *_: work, 1, 1))
    assert len(frames) == call_trees.MOST_FRAMES and ("last", 3, 5000) in frames


def test_a_childs_calls_are_in_its_parents_flame_graph(workspace):
    workspace.traced(
        """
        import os, time
        def in_child(): time.sleep(0.05)
        if os.fork(): os.wait()
        else: in_child()
        """
    )
    names = [name for name, _, _ in frames_of(workspace / "trace.distprof")]
    assert names.index("other child processes") < names.index("in_child")


def test_a_notebooks_page_warns_of_losses_and_missing_ranks(tmp_path, trace):
    files = recorded_files.sample_files()["hung"]
    emptied = min(name for name in files if name.endswith(".notes"))
    recording = recorded_files.lay_out(files | {emptied: b""}, tmp_path / "trace.distprof")
    markup = bundle_of(trace, recording, str(tmp_path))["text/html"]
    warnings = content_in(html.unescape(markup))["warnings"]
    assert "the files of 1 of the processes could not be read." in warnings
    assert any(" is missing, of 2" in each for each in warnings)
    assert warnings == content_of(recording)["warnings"]


def test_the_least_busy_rank_has_a_flame_graph_to_compare_with(tmp_path):
    trace = write_job(tmp_path / "job.json", lambda r, _: {"work": 1000 + (r + 3) % 12}, 12, 3)
    ranks = [graph["name"] for graph in content_of(trace)["flames"]["graphs"]]
    assert ranks == [f"rank {rank}" for rank in (8, 7, 6, 5, 4, 3, 2, 9)]


def test_json_stays_alone_on_standard_output(workspace, trace):
    result = workspace.distprof("report", trace, "--json", "--html", "new/report.html")
    assert json.loads(result.stdout)["ranks"] == 2 and "wrote new/report.html" in result.stderr
    assert (workspace / "new/report.html").read_text().startswith("<!doctype html>")


def test_the_page_never_replaces_a_trace(tmp_path, trace):
    before, other = trace.read_bytes(), tmp_path / "other.json"
    (tmp_path / "link.html").symlink_to(trace)
    other.write_bytes(before)
    for page, cause in ((trace, "an input"), ("link.html", "an input"), (other, "a trace's name")):
        with pytest.raises(OptionError, match=cause):
            report.main([str(trace), "--html", str(tmp_path / page)])
    assert trace.read_bytes() == other.read_bytes() == before


def test_a_bad_path_is_refused_before_the_analysis(trace, capfd):
    with pytest.raises(OutputError, match=r"Cannot write .*job.json/report.html"):
        report.main([str(trace), "--html", str(trace / "report.html")])
    assert capfd.readouterr().out == ""


def test_a_full_disk_costs_neither_the_answer_nor_the_old_page(workspace, trace):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    workspace.write("report.html", "old")
    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    result = workspace.distprof(
        "report", trace, "--html", "report.html", status=1, preexec_fn=limit, env=env
    )
    assert "Steps: 10 steady" in result.stdout and "Cannot write report.html" in result.stderr
    assert (workspace / "report.html").read_text() == "old"
