"""Steps that grow, or change level, in jobs with exact times."""

import random

import numpy as np
import pytest

from distprof.analysis.speed.step_trends import rise_in
from support.reports import read_report
from support.simulated_job import Timeline, write_job

STEP = {"train module forward": 30, "train backward": 50, "train step": 20}


@pytest.fixture
def findings(tmp_path):
    def of(work_of, steps=41, **options):
        job = write_job(
            tmp_path / "job.json", lambda *at: STEP | work_of(*at), steps=steps, **options
        )
        return read_report([job])["findings"]

    return of


def facts(finding):
    name = finding["function"].partition(" ")[0]
    return finding["kind"], name, finding["since_step"], finding["is_gradual"]


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    ("more_ms", "since", "is_gradual"),
    [
        (lambda step: 4 * step, 1, True),
        (lambda step: 8 * max(step - 19, 0), 20, True),
        (lambda step: 60 * (step >= 25), 25, False),
        (lambda step: 10 + 60 * (step >= 6), 6, False),
        (lambda step: 60 * (step >= 25) + 900 * (step == 12), 25, False),
    ],
)
def test_a_rise_has_its_step_function_and_cost(findings, ranks, more_ms, since, is_gradual):
    found = findings(lambda rank, step: {"main score": more_ms(step)}, ranks=ranks)
    (growth,) = (each for each in found if each["kind"] != "stall")
    assert facts(growth) == ("growth", "score", since, is_gradual)
    added = sum(more_ms(step) - more_ms(1) for step in range(since, 41)) / 1000
    assert growth["lost_seconds"] == pytest.approx(added, rel=0.06)
    assert growth["ranks"] == list(range(ranks)) and growth["advice"].startswith("Try ")
    assert len(found) == 1 + (more_ms(12) > 500)


@pytest.mark.parametrize(("calls", "cause"), [("tidy gc", "gc"), ("next tidy", "data")])
def test_a_stall_that_grows_is_told_once(findings, calls, cause):
    (found,) = findings(lambda rank, step: {calls: 3 * step})
    assert (facts(found), found["cause"]) == (("growth", "tidy", 1, True), cause)


def test_what_runs_now_and_then_is_compared_with_its_earlier_turns(findings):
    found = findings(lambda rank, step: {"evaluate": 5 * step * (step % 5 == 0)}, steps=101)
    assert [facts(each) for each in found] == [("growth", "evaluate", 5, True)]


def test_of_the_models_functions_the_one_that_grew_is_named(findings):
    (found,) = findings(lambda rank, step: {"train module forward attend": 1 + 3 * step})
    assert facts(found)[:2] == ("growth", "attend")


def test_growth_hides_no_straggler_in_the_same_function(findings):
    found = findings(lambda rank, step: {"score": 4 * step + 70 * rank})
    assert [(each["kind"], each["ranks"]) for each in found] == [
        ("growth", [0, 1]),
        ("straggler", [1]),
    ]


def test_work_that_takes_the_place_of_other_work_costs_the_difference(findings):
    (found,) = findings(lambda rank, step: {"first": 50} if step <= 20 else {"second": 110})
    assert found["lost_seconds"] == pytest.approx(20 * 0.06)
    (found,) = findings(lambda rank, step: {"usual": 50} if step % 10 else {"rare": 500})
    assert found["lost_seconds"] == pytest.approx(4 * 0.45)


def test_a_network_that_stays_slow_from_some_step(tmp_path):
    job, now = Timeline(2), 0
    for step in range(41):
        arrivals = [job.calls(rank, STEP, now) for rank in range(2)]
        now = job.end_step(step, now, arrivals, transfer_ms=5 + 70 * (step >= 10))
    (found,) = read_report([job.write(tmp_path / "job.json")])["findings"]
    assert (found["kind"], found["cause"], found["since_step"]) == ("growth", "communication", 10)
    assert found["lost_seconds"] == pytest.approx(31 * 0.07)


def test_a_rank_that_alone_gets_slower_is_a_straggler_since_then(findings):
    (found,) = findings(lambda rank, step: {"score": 60 * (rank == 1 and step >= 25)})
    assert (facts(found), found["ranks"]) == (("straggler", "score", 25, False), [1])
    assert "That began at step 25." in found["message"]


@pytest.mark.parametrize(
    "work_of",
    [
        lambda rank, step: {"score": 60 * (step < 15)},
        lambda rank, step: {"score": 6 * (step % 10)},
        lambda rank, step: {"score": 0.2 * step},
        lambda rank, step: {"score": 60 * (step >= 39)},
        lambda rank, step: {name: ms * (1 + 0.7 * (step > 20)) for name, ms in STEP.items()},
        lambda rank, step: {"train_epoch": 90} if step < 20 else {"tune_epoch": 60},
        lambda rank, step: {"score": 2 * step, "keep_pace": 90 - 2 * step},
    ],
    ids=[
        "a slow start",
        "reset in each epoch",
        "slight",
        "the last steps",
        "a busier host",
        "a quicker phase",
        "paced",
    ],
)
def test_these_are_no_growth(findings, work_of):
    assert findings(work_of) == []


def test_growth_shows_through_a_load_that_comes_and_goes(findings):
    def wait_ms(rank, step):
        return (20 + 6 * step) * (step * 7 % 3 > 0)

    def work(rank, step):
        return {name: (20 + 6 * step + wait_ms(rank, step)) / 2 for name in list(STEP)[:2]}

    found = findings(lambda *at: work(*at) | {"train step": 1}, ranks=1, core_wait_of=wait_ms)
    assert ("growth", "forward") in [facts(each)[:2] for each in found if "since_step" in each]


def test_waits_for_a_core_are_no_growth(findings):
    late = lambda rank, step: 90 * (step > 20)  # noqa: E731
    assert findings(lambda *at: {"score": 5 + late(*at)}, core_wait_of=late) == []


def test_cores_whose_speed_wanders_are_no_uneven_batches(findings):
    def work(slowed):
        return lambda rank, step: {n: STEP[n] * (1 + 0.6 * (step % 4 == rank)) for n in slowed}

    assert [each["kind"] for each in findings(work(list(STEP)[:2]))] == ["imbalance"]
    assert findings(work(STEP)) == []


@pytest.mark.parametrize("count", [12, 50, 5000])
def test_noise_seldom_rises_and_hides_no_jump(count):
    chooser, place = random.Random(count), count * 2 // 3
    noises = [np.array([chooser.lognormvariate(0, 0.2) for _ in range(count)]) for _ in range(40)]
    rises = [(rise_in(each), each) for each in noises]
    assert not any(r and np.median(v[r.after]) > 1.5 * np.median(v[r.before]) for r, v in rises)
    jumps = [rise_in(each + 3 * (np.arange(count) >= place)) for each in noises]
    assert {(each.first, each.is_gradual) for each in jumps} == {(place, False)}
