"""What the rules for settings take for a sign, and what not, in jobs with exact times."""

import pytest

from support.reports import read_report
from support.simulated_job import LIBRARY, Timeline, write_job

STEP = {"train module forward": 30, "train backward": 50, "train step": 20}
_LOADER = "torch/utils/data/dataloader.py"


@pytest.fixture(autouse=True)
def library(monkeypatch):
    for name, label in {
        "alone": f"_SingleProcessDataLoaderIter._next_data ({_LOADER}:780)",
        "format": "format_stack (torch/fx/traceback.py:497)",
        "compile": "_compile (torch/_dynamo/convert_frame.py:900)",
        "mapstar": "mapstar (multiprocessing/pool.py:47)",
        "parameters": "Module.parameters (torch/nn/modules/module.py:2600)",
        "ddp": "DistributedDataParallel.forward (torch/nn/parallel/distributed.py:1885)",
        "update": "Optimizer.profile_hook_step.<locals>.wrapper (torch/optim/optimizer.py:528)",
    }.items():
        monkeypatch.setitem(LIBRARY, name, label)


def findings_of(tmp_path, work_of):
    return read_report([write_job(tmp_path / "job.json", work_of, steps=31)])["findings"]


def settings(findings):
    return [(each["setting"], each["ranks"]) for each in findings if each["kind"] == "setting"]


def test_a_setting_on_one_rank_is_told_in_place_of_its_delay(tmp_path):
    found = findings_of(tmp_path, lambda rank, _: STEP | {"train module forward format": 60 * rank})
    assert settings(found) == [("anomaly_mode", [1])] and len(found) == 1
    assert found[0]["lost_seconds"] == pytest.approx(30 * 0.06)


def test_a_setting_on_every_rank_hides_no_straggler(tmp_path):
    more = {"train module forward format": 90}
    found = findings_of(tmp_path, lambda r, _: STEP | more | {"train module forward": 30 + 60 * r})
    assert [(each["kind"], each["ranks"]) for each in found] == [
        ("setting", [0, 1]),
        ("straggler", [1]),
    ]


def test_the_compilers_own_stacks_are_no_anomaly_mode(tmp_path):
    assert settings(findings_of(tmp_path, lambda *_: STEP | {"train compile format": 60})) == []


@pytest.mark.parametrize(("batch_ms", "expected"), [(3, []), (9, [("num_workers", [0, 1])])])
def test_workers_are_advised_only_for_batches_that_are_worth_a_handover(
    tmp_path, batch_ms, expected
):
    found = findings_of(tmp_path, lambda *_: {"train next alone load": batch_ms, "train step": 2})
    assert settings(found) == expected


def test_a_pools_worker_that_maps_is_not_waiting(tmp_path):
    (found,) = findings_of(tmp_path, lambda rank, _: STEP | {"train mapstar time.sleep": 60 * rank})
    assert found["cause"] == "compute"


def test_one_rank_with_slow_input_is_a_straggler(tmp_path):
    found = findings_of(tmp_path, lambda rank, _: STEP | {"train next alone load": 1 + 60 * rank})
    assert [each["kind"] for each in found] == ["straggler"]


@pytest.mark.parametrize(
    ("updates", "by_hand_ms", "expected"), [(1, 0, [("no_sync", [0, 1])]), (2, 0, []), (1, 1, [])]
)
def test_passes_with_updates_of_their_own_are_no_accumulation(
    tmp_path, updates, by_hand_ms, expected
):
    job, now = Timeline(2), 0
    for step in range(31):
        start = now
        for number in range(2):
            issue, now = now + 5, now + 30
            for rank in (0, 1):
                job.call(rank, "train module ddp", issue - 5, issue)
                job.call(rank, "train backward", issue, now)
                job.all_reduce(rank, 2 * step + number + 1, issue + 5, now - 0.1)
                job.call(rank, "train parameters", now, now + by_hand_ms)
            now += by_hand_ms
        for _ in range(updates):
            now = max(job.call(rank, "train update", now, now + 2) for rank in (0, 1)) + 1
        job.mark_step(step, start, now)
    found = read_report([job.write(tmp_path / "job.json")])["findings"]
    assert settings(found) == expected
    assert sum(each["lost_seconds"] for each in found) == pytest.approx(
        0.6 * len(expected), rel=0.02
    )
