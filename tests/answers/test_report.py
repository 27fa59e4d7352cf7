"""The tables of distprof report, and distprof diff."""

import json

import pytest

from support.reports import read_report
from support.simulated_job import write_job

STEP = {"next load": 10, "train module forward": 30, "train backward": 50, "train step": 20}


def by_name(entries):
    return {entry["name"].partition(" (")[0]: entry for entry in entries}


def test_steps_and_collectives_are_split_exactly(tmp_path):
    report = read_report([write_job(tmp_path / "a.json", lambda r, _: STEP | {"log": 8 * r})])
    parts = ("data", "forward", "backward", "optimizer", "communication", "other")
    early, late = (
        [round(each[f"{part}_seconds"] * 1000) for part in parts]
        for each in report["steps"][3]["ranks"]
    )
    assert (early, late) == ([10, 30, 50, 20, 10, 0], [10, 30, 50, 20, 2, 8])
    (collective,) = report["collectives"]
    assert (collective["name"], collective["calls"]) == ("all_reduce", 11)
    assert collective["wait_seconds"] == pytest.approx(11 * 0.008 / 2)
    assert collective["transfer_seconds"] == pytest.approx(11 * 0.002)
    assert collective["bytes_per_second"] == pytest.approx(10**6 / 0.002)


def test_functions_add_up_to_the_slices_of_the_trace(workspace):
    trace = workspace.traced(
        """
        import threading
        def leaf(): return sum(range(100))
        def recurse(depth): return recurse(depth - 1) if depth else leaf()
        def work():
            for _ in range(3000): recurse(3)
        thread = threading.Thread(target=work)
        thread.start(), work(), thread.join()
        """
    )
    for path in ("trace.distprof", "trace.json"):
        functions = by_name(read_report([workspace / path])["functions"])
        work, recurse, leaf = (functions[name] for name in ("work", "recurse", "leaf"))
        assert [each["calls"] for each in (work, recurse, leaf)] == [2, 24000, 6000]
        lengths = sum(each.end_ns - each.start_ns for each in trace.named("leaf"))
        assert 0 < leaf["total_seconds"] < lengths / 1e9  # Less the tracer's own time.
        assert recurse["total_seconds"] == pytest.approx(
            recurse["self_seconds"] + leaf["total_seconds"]
        )
        assert not any("distprof/" in each["name"] for each in functions.values())


@pytest.mark.parametrize(
    "flags",
    [
        ("--steps", "3:6"),
        ("--mode", "standby"),
        pytest.param(("--mode", "light"), marks=pytest.mark.monitoring),
    ],
)
def test_a_report_covers_the_steps_that_were_recorded(workspace, flags):
    source = "import distprof\ndef work(): pass\nfor _ in range(9): work(), distprof.step()"
    workspace.distprof(*flags, workspace.write("program.py", source))
    report = read_report([workspace / "trace.distprof"])
    steps = [3, 4, 5] if "--steps" in flags else list(range(9))
    assert [step["step"] for step in report["steps"]] == steps
    calls = by_name(report["functions"]).get("work", {}).get("calls", 0)
    assert calls == len(steps) * ("standby" not in flags)
    assert "Steps: " in workspace.distprof("report").stdout


def test_a_killed_job_has_a_report(workspace):
    workspace.traced("import os\ndef last(): os.kill(os.getpid(), 9)\nlast()", status=-9)
    assert "last (program.py:2)" in workspace.distprof("report").stdout


def test_names_stay_text_in_the_terminal(workspace):
    name = "[bold]\x1b[31m:smile:\n"
    write_job(workspace / "a.json", lambda rank, step: STEP | {name: 80 * rank})
    write_job(workspace / "b.json", lambda rank, step: STEP)
    for command in (("report", "a.json"), ("diff", "b.json", "a.json")):
        output = workspace.distprof(*command).stdout
        assert r"[bold]\x1b[31m:smile:\n (train.py:1)" in output and "\x1b" not in output
    assert (
        name
        in json.loads(workspace.distprof("report", "a.json", "--json").stdout)["findings"][0][
            "function"
        ]
    )


@pytest.mark.parametrize("command", [("report", "absent"), ("diff", "absent", "absent")])
def test_a_missing_input_is_named(workspace, command):
    assert "Cannot read absent" in workspace.distprof(*command, status=1).stderr


@pytest.fixture
def two_runs(workspace):
    write_job(workspace / "a.json", lambda rank, step: STEP | {"gone": 3})
    slower = {"train module forward": 20}
    write_job(
        workspace / "b.json", lambda r, _: STEP | slower | {"next load": 10 + 50 * r}, 2, 7, 9
    )
    return workspace


def test_diff_ranks_changes_per_step_and_follows_a_function_that_moved(two_runs):
    answer = json.loads(two_runs.distprof("diff", "a.json", "b.json", "--json").stdout)
    changes = [
        (each["name"], *(round(each[f"{when}_seconds"] * 1000) for when in ("before", "after")))
        for each in answer["changes"]
    ]
    assert changes == [
        ("load (train.py:9)", 10, 60),
        ("all_reduce in group 0", 2, 27),
        ("forward (train.py:9)", 30, 20),
        ("gone (train.py:1)", 3, 0),
    ]
    assert (answer["before_seconds"], answer["after_seconds"]) == pytest.approx((0.115, 0.152))


def test_diff_fails_only_beyond_its_threshold(two_runs):
    result = two_runs.distprof("diff", "a.json", "b.json", "--threshold", "30%", status=3)
    assert "(+32.2%)" in result.stdout and "over the threshold of 30%" in result.stderr
    two_runs.distprof("diff", "a.json", "b.json", "--threshold", 35)
    two_runs.distprof("diff", "b.json", "a.json", "--threshold", 0)
    assert "percentage" in two_runs.distprof("diff", "a", "b", "--threshold=x", status=2).stderr


def test_a_run_without_steps_does_not_pass_a_threshold(two_runs):
    two_runs.traced("raise SystemExit")
    inputs = "diff", "a.json", "trace.json"
    assert "trace.json has no steps" in two_runs.distprof(*inputs).stderr
    assert "has no steps" in two_runs.distprof(*inputs, "--threshold", 5, status=1).stderr


def test_two_runs_are_not_mixed_in_silence(two_runs):
    assert "are of different runs" in two_runs.distprof("report", "a.json", "b.json").stderr


def test_an_export_of_a_trace_has_the_same_report(workspace):
    write_job(workspace / "a.json", lambda rank, step: STEP | {"culprit": 80 * rank})
    workspace.exported("a.json")
    first, again = (read_report([workspace / name]) for name in ("a.json", "exported.json"))
    assert first["findings"] and again["findings"] == first["findings"]


def test_long_communication_is_pointed_out_when_nobody_is_to_blame(workspace):
    write_job(workspace / "a.json", lambda rank, step: {"work": 3})
    first = (
        "The job is bound by communication. A step takes 5.0 ms: 3.0 ms in the program's code (60%)"
    )
    assert " ".join(workspace.distprof("report", "a.json").stdout.split()).startswith(first)


@pytest.mark.parametrize("columns", [40, 80])
def test_a_narrow_terminal_keeps_short_names_whole(two_runs, columns):
    lines = two_runs.distprof("report", "b.json", env={"COLUMNS": str(columns)}).stdout.splitlines()
    assert (
        sum(line.endswith(("rank 1", "all ranks", "all_reduce in group 0")) for line in lines) == 3
    )
    assert columns < 80 or max(map(len, lines)) <= 80


def test_a_job_that_only_sleeps_is_not_said_to_compute(workspace):
    (workspace / "job.py").write_text(
        "import time, distprof\nfor _ in range(12):\n    time.sleep(0.05)\n    distprof.step()\n"
    )
    workspace.distprof("job.py")
    message = read_report([workspace / "trace.distprof"])["bound"]["message"]
    assert "in the program's code" in message and "comput" not in message


def test_a_librarys_thread_that_only_sleeps_tops_no_table(workspace):
    workspace.write(
        "site-packages/bar.py", "import time\ndef refresh():\n    while 1: time.sleep(0.02)"
    )
    source = """
        import bar, threading, time
        def work(): time.sleep(0.05)
        threading.Thread(target=bar.refresh, daemon=True).start()
        work()
    """
    workspace.distprof(workspace.write("job.py", source), env={"PYTHONPATH": "site-packages"})
    report = read_report([workspace / "trace.distprof"])
    sleep = by_name(report["functions"])["time.sleep"]
    busy_seconds = sleep["self_seconds"] - sleep["idle_seconds"]
    assert sleep["idle_seconds"] > 0
    assert busy_seconds <= by_name(report["functions"])["work"]["total_seconds"]
    assert "refresh" not in by_name(report["own_functions"])
