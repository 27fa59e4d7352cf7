"""When a window of torch's profiler counts as full."""

from distprof.capture.profiler import torch_budget


def test_gpu_events_are_estimated_from_the_last_window(monkeypatch):
    now = 0.0
    monkeypatch.setattr(torch_budget, "ENOUGH_EVENTS", 100_000)
    monkeypatch.setattr(torch_budget.time, "monotonic", lambda: now)
    budget = torch_budget.Budget()

    def seconds_until_enough(events_per_second, is_stuck=False):
        nonlocal now
        budget.begin_window()
        start = now
        while not budget.has_enough(True, True) and now < start + 100:
            now += 0.125
        budget.end_window()
        budget.learn(round((now - start) * events_per_second * 290), is_stuck)
        return now - start

    assert [seconds_until_enough(400_000) for _ in range(3)] == [
        5,
        0.25,
        0.25,
    ]  # The first is long.
    assert [seconds_until_enough(0) for _ in range(8)] == [0.25, 0.5, 1, 2, 4, 8, 10, 10]
    assert [seconds_until_enough(0, is_stuck=True) for _ in range(2)] == [10, 100]
    budget.note_step()
    assert seconds_until_enough(0) == 10
