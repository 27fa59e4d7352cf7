"""What `diff` gives as the cause of a change, and what it calls noise."""

import random

import pytest

from support.reports import read_diff
from support.simulated_job import write_job

STEP = {"main module model": 30, "main backward": 50, "main step": 20}


@pytest.fixture
def runs(workspace):
    def write(before, after, **options):
        return [
            write_job(workspace / name, lambda *at, of=of: STEP | of(*at), steps=41, **options)
            for name, of in (("a.json", before), ("b.json", after))
        ]

    return write


def nothing(rank, step):
    return {}


def text_of(workspace, *options, status=0):
    result = workspace.distprof("diff", "a.json", "b.json", *options, status=status)
    return " ".join((result.stdout + result.stderr).split())


@pytest.mark.parametrize(
    ("more", "kind", "name"),
    [
        ({"main backward": 90}, "part", "backward"),
        ({"main step": 60}, "part", "optimizer"),
        ({"main module model": 70}, "function", "Model.forward (transformers/models/model.py:40)"),
        ({"main time.sleep": 40}, "function", "time.sleep"),
        ({"main gc": 40}, "part", "gc"),
        ({"main": 40}, "function", "main (train.py:1)"),
    ],
)
def test_the_time_of_main_goes_to_what_it_called(runs, more, kind, name):
    (change,) = read_diff(*runs(nothing, lambda *_: more))["changes"]
    assert (change["kind"], change["name"]) == (kind, name)
    assert change["after_seconds"] - change["before_seconds"] == pytest.approx(0.04)


def test_a_change_has_the_reports_causes_in_either_direction(workspace, runs):
    before, after = runs(nothing, lambda rank, step: {"main score": 4 * step})
    for answer, more in ((read_diff(before, after), 0.074), (read_diff(after, before), -0.074)):
        (cause,) = answer["causes"]
        assert cause["finding"]["kind"] == "growth" and not answer["is_noise"]
        assert cause["after_seconds"] - cause["before_seconds"] == pytest.approx(more, rel=0.02)
    assert "1. New (+74 ms): Steps have grown from" in text_of(workspace)


def test_a_renamed_script_has_not_changed(runs):
    before, after = runs(*[lambda *_: {"main work": 20}] * 2)
    after.write_text(after.read_text().replace("train.py", "tried.py"))
    assert read_diff(before, after)["changes"] == []


def test_a_stall_that_moves_to_another_function_is_not_gone(workspace, runs):
    runs(lambda *_: {"main next unzip": 90}, lambda *_: {"main next decode": 40})
    assert "1. Better than before (-50 ms)" in text_of(workspace)


def test_a_finding_of_both_runs_is_no_cause(runs):
    loading = {"main next load": 60}
    answer = read_diff(*runs(lambda *_: loading, lambda *_: loading | {"main backward": 70}))
    assert answer["causes"] == [] and answer["changes"][0]["name"] == "backward"


def test_noise_is_told_from_a_change_of_the_same_size(workspace, runs):
    def jitter(seed, more):
        return lambda rank, step: {"main work": more + random.Random(seed + step).uniform(0, 40)}

    assert not read_diff(*runs(lambda *_: {"main work": 20}, lambda *_: {"main work": 24}))[
        "is_noise"
    ]
    answer = read_diff(*runs(jitter(100, 0), jitter(300, 4)))
    assert answer["is_noise"] and answer["after_seconds"] > 1.01 * answer["before_seconds"]
    text = text_of(workspace, "--threshold", 1, status=3)
    assert "That is within the noise between steps" in text and "work" not in text


def test_one_long_pause_is_no_noise(runs):
    answer = read_diff(*runs(nothing, lambda rank, step: {"main fetch": 2000 * (step == 9)}))
    assert not answer["is_noise"] and answer["causes"][0]["finding"]["kind"] == "stall"


def test_a_pause_of_both_runs_hides_no_change(workspace, runs):
    def work(more):
        return lambda rank, step: {"main work": more, "main evaluate": 3000 * (step == 9)}

    assert not read_diff(*runs(work(10), work(16)))["is_noise"]
    assert "A few long steps aside, it went from 112 ms to 118 ms" in text_of(workspace)


def test_a_busier_host_is_not_put_down_to_a_function(workspace, runs):
    runs(nothing, lambda *_: {name: 1.4 * ms for name, ms in STEP.items()})
    assert "All of its work changed alike" in text_of(workspace)
