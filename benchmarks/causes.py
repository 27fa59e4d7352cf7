"""Whether `distprof report` finds why a job without a straggler is slow, and what a fix gains."""

import json
import subprocess
import sys
from pathlib import Path

from blame import names, report_on

_JOBS = Path(__file__).parents[1] / "tests/cases/jobs"
_TAILS = "loop", "pool", "server", "blocked_event_loop", "batches", "training"
# Each runs by itself, and has a kind of finding and a word of its message, or has none.
_SCRIPTS = {
    **{f"tail_faults.py {case}": ("tail", "reload_vocab") for case in _TAILS},
    **dict.fromkeys(f"tail_faults.py {case} healthy" for case in _TAILS),
    **dict.fromkeys(f"tail_faults.py {case}" for case in ("warm_up", "waiting", "paused")),
    "layer_faults.py large_head": ("layer", "lm_head"),
    "layer_faults.py large_table": ("layer", "embedding"),
    "layer_faults.py wide_block": ("layer", "blocks.2.norm.1"),
    **dict.fromkeys(f"layer_faults.py {m}" for m in ("linear", "mlp", "transformer", "resnet")),
}


def matching(truth, findings):
    for each in findings:
        is_alike = (each["kind"], each.get("setting")) == (truth["kind"], truth["setting"])
        if is_alike and (not truth["function"] or names(each, truth["function"])):
            return each
    return None


def _judge(folder):
    """Whether it is right, the priced share of the fix's gain, and whether `diff` tells of it."""
    truth = json.loads((folder / "truth.json").read_text())
    before, after = (folder / f"{name}.distprof" for name in ("before", "trace"))
    findings, fixed = (report_on(each)["findings"] for each in (after, before))
    command = sys.executable, "-m", "distprof", "diff", "--json", before, after
    causes = [each["finding"] for each in json.loads(subprocess.check_output(command))["causes"]]
    if not truth["kind"]:
        return not (findings or fixed), None, not causes
    found = matching(truth, findings)
    priced = found and found["lost_seconds"] / truth["lost_seconds"]
    return bool(found) and not matching(truth, fixed), priced, bool(matching(truth, causes))


def _judge_script(folder, command):
    script, *arguments = command.split()
    options = ["--log-torch"] * script.startswith("layer")
    tracing = sys.executable, "-m", "distprof", *options, _JOBS / script, *arguments
    subprocess.run(tracing, cwd=folder, check=True, capture_output=True)
    findings = report_on(folder / "trace.distprof")["findings"]
    if not _SCRIPTS[command]:
        return not findings, None, None
    kind, word = _SCRIPTS[command]
    return [(e["kind"], word in e["message"]) for e in findings] == [(kind, True)], None, None


def _row(name, verdicts):
    rights, shares, diffs = zip(*verdicts, strict=True)
    shares, diffs = ([each for each in own if each is not None] for own in (shares, diffs))
    return {
        "job": name,
        "right": f"{sum(rights)} of {len(rights)}",
        "priced, of the measured gain": f"{min(shares):.2f} to {max(shares):.2f}" if shares else "",
        "diff right": f"{sum(diffs)} of {len(diffs)}" if diffs else "",
    }


def _is_healthy(name):
    return name.startswith("Healthy") or not _SCRIPTS.get(name, True)


def rows(path, rounds):
    verdicts = {}
    for number in range(rounds):
        folder = path / f"causes-{number}"
        folder.mkdir()
        subprocess.run(
            [sys.executable, _JOBS / "slow_jobs.py"], cwd=folder, check=True, capture_output=True
        )
        for job in sorted(folder.iterdir()):
            verdicts.setdefault(job.name, []).append(_judge(job))
        for command in _SCRIPTS:
            verdicts.setdefault(command, []).append(_judge_script(folder, command))

    def all_of(is_healthy):
        return [v for n, own in verdicts.items() if _is_healthy(n) == is_healthy for v in own]

    return [
        *(_row(name, own) for name, own in verdicts.items()),
        _row("all faults", all_of(False)),
        _row("all healthy jobs", all_of(True)),
    ]
