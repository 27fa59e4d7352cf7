"""A host that waits for its GPU in every step, in simulated traces with exact times."""

import pytest

from support.reports import read_report
from support.simulated_ranks import CudaRank, Moments

_STEPS = 30


def item(host):
    with host.range("cpu_op", "aten::item"), host.range("cpu_op", "aten::_local_scalar_dense"):
        host.synchronize()


def to_cpu(host):
    with host.range("cpu_op", "aten::to"), host.range("cpu_op", "aten::copy_"):
        host.synchronize()


def upload(host):
    with host.range("cpu_op", "aten::to"):
        host.synchronize("Memcpy HtoD (Pageable -> Device)")


def simulate(path, wait, host_us=6000, every=1, has_stacks=True):
    """Returns the findings, and the length of a step."""
    moments = Moments()
    host = CudaRank(moments, 0, has_stacks, has_sync_events=False)
    for step in range(_STEPS):
        with host.range("user_annotation", f"ProfilerStep#{step}"):
            with host.call("train.py(10): prepare"):
                host.spend(host_us)
            with host.call("train.py(20): forward"):
                for _ in range(5):
                    with host.range("cpu_op", "aten::mm"):
                        host.compute("gemm", 3000)
            with host.call("train.py(30): log_loss"):
                if wait and step % every == 0:
                    wait(host)
    times = moments.times()[0]
    host.write(path, 1, times)
    return read_report([path])["findings"], max(times) / _STEPS / 1e6


@pytest.mark.parametrize(
    ("wait", "words", "advice"),
    [
        (item, "aten::item, in log_loss", "keeping that value on the GPU"),
        (to_cpu, "aten::to, in log_loss", "keeping that value on the GPU"),
        (upload, "a copy from unpinned memory, in log_loss", "pin_memory=True"),
    ],
)
def test_the_wait_is_named_and_priced(tmp_path, wait, words, advice):
    (found,), _ = simulate(tmp_path / "a.json", wait)
    none, step_seconds = simulate(tmp_path / "b.json", None)
    assert (found["kind"], found["function"], none) == ("host", "log_loss (train.py:30)", [])
    assert "waited for its GPU once a step" in found["message"] and words in found["message"]
    assert found["step_after_seconds"] == pytest.approx(step_seconds, rel=0.03)
    assert advice in found["advice"]


def test_without_stacks_the_operator_is_named(tmp_path):
    (found,), _ = simulate(tmp_path / "a.json", item, has_stacks=False)
    assert "aten::item" in found["message"]


@pytest.mark.parametrize("options", [{"host_us": 300}, {"every": 10}])
def test_a_wait_that_is_cheap_or_rare_is_no_finding(tmp_path, options):
    assert simulate(tmp_path / "a.json", item, **options)[0] == []


def test_a_host_that_is_too_slow_anyway_is_told_as_such(tmp_path):
    findings, _ = simulate(tmp_path / "a.json", item, host_us=200_000)
    assert ["had nothing to run" in each["message"] for each in findings] == [True]
