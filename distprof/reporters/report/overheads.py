"""What to say of each setting and each overhead on the host, and what to try."""

from __future__ import annotations

from typing import NamedTuple, assert_never

from distprof.analysis.speed.findings import (
    Extent,
    Finding,
    Overhead,
    Setting,
    SettingName,
    Syncs,
    TinyOperators,
)
from distprof.reporters import wording
from distprof.reporters.report.phrases import cost_of, place_of, step_after, subject_of


class _Words(NamedTuple):
    what: str  # It may use the names that about_overhead gives.
    without: str
    advice: str
    is_least: bool = False  # Whether a part of its cost shows in no trace.


ADVICE_ON_UPLOADS = "Try DataLoader(pin_memory=True), and .to(device, non_blocking=True)."
_SETTINGS: dict[SettingName, _Words] = {
    "anomaly_mode": _Words(
        "Autograd's anomaly detection is enabled{on}, so a Python stack is formatted {each_step}",
        "Without it",
        "Try removing torch.autograd.set_detect_anomaly(True), or detect_anomaly.",
        is_least=True,
    ),
    "persistent_workers": _Words(
        "DataLoader workers were started anew {times}{on}",
        "With workers that stay",
        "Try persistent_workers=True on each DataLoader, validation's too, and make each once.",
    ),
    "num_workers": _Words(
        "A DataLoader without workers has its batches loaded between the steps{on}",
        "With workers that keep up",
        "Try DataLoader(num_workers=2), or more, if the host has free cores. This is the same "
        "time as any finding on loading data, so the two gains do not add up.",
    ),
    "threads": _Words(
        "torch runs more threads than there are CPU cores{on}, so they wait for each other",
        "Without those waits",
        "Try OMP_NUM_THREADS={count}, or torch.set_num_threads({count}).",
        is_least=True,
    ),
    "find_unused_parameters": _Words(
        "DDP has find_unused_parameters=True{on}, so it copies the model's output and searches "
        "the graph in each pass",
        "Without it",
        "Try find_unused_parameters=False, or static_graph=True if the same parameters are "
        "always unused.",
    ),
    "no_sync": _Words(
        "DDP all-reduces the gradients in each of a step's {count} backward passes",
        "With an all-reduce in the last alone",
        "Try `with model.no_sync():` around each forward and backward that only accumulates. "
        "A model's last pass before its update must stay outside it.",
    ),
    "graph_breaks": _Words(
        "torch.compile's graphs break {each_step}{on}, most often {place}",
        "Without the entries to the extra graphs",
        "Try TORCH_LOGS=graph_breaks for the reason, and move that line out of the compiled code.",
        is_least=True,
    ),
}


def about_overhead(finding: Finding, evidence: Overhead) -> str:
    cost, place = cost_of(finding), place_of(finding.cause)
    match evidence:
        case Setting(name, count, extent):
            words = _SETTINGS[name]
            each_step = round(count / max(finding.step_count, 1))
            what = words.what.format(
                on=_on_whom(finding, extent),
                count=round(count),
                times=wording.times(round(count)),
                each_step=f"{wording.times(each_step)} a step"
                if each_step and finding.step_count
                else wording.times(round(count)),
                place=place,
            )
            least = "at least " * words.is_least
            return f"{what}, costing {least}{cost}.{step_after(finding, words.without)}"
        case TinyOperators(count, each_ns, commonest, extent):
            return (
                f"{subject_of(finding, extent)} ran {count:,} tiny operators a step {place}, "
                f"costing up to {cost}. Each takes {wording.duration(each_ns)} with the Python "
                f"around it, and the commonest is {commonest}."
                f"{step_after(finding, 'If they took no time')}"
            )
        case Syncs(count, costliest_count, call, is_upload, extent):
            how = "a copy from unpinned memory" if is_upload else call
            share = "That is" if count - costliest_count < 1 else "The costliest are"
            return (
                f"{subject_of(finding, extent)} waited for its GPU {wording.times(round(count))} a "
                f"step, and so left it with nothing queued, costing {cost}. {share} "
                f"{f'{how}, ' if how else ''}{place}."
                f"{step_after(finding, 'If the host never waited')}"
            )
        case _:
            assert_never(evidence)


def _on_whom(finding: Finding, extent: Extent | None) -> str:
    if extent:
        return f" on {extent}"
    return f" on {wording.ranks(finding.ranks)}" * finding.culprits[0].is_rank


def advice_on_overhead(evidence: Overhead) -> str:
    match evidence:
        case Setting(name, count):
            return _SETTINGS[name].advice.format(count=round(count))
        case TinyOperators():
            return "Try one operator on the whole tensor in place of the loop, or torch.compile."
        case Syncs(is_upload=True):
            return ADVICE_ON_UPLOADS
        case Syncs():
            return "Try keeping that value on the GPU, and reading it only once in many steps."
        case _:
            assert_never(evidence)
