"""Whether `distprof report` finds why a job without a straggler is slow, and what a fix gains."""

import json
import subprocess
import sys
from pathlib import Path

from blame import names, report_on

_JOBS = Path(__file__).parents[1] / "tests/cases/jobs/slow_jobs.py"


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


def _row(name, verdicts):
    rights, shares, diffs = zip(*verdicts, strict=True)
    shares = [each for each in shares if each]
    return {
        "job": name,
        "right": f"{sum(rights)} of {len(rights)}",
        "priced, of the measured gain": f"{min(shares):.2f} to {max(shares):.2f}" if shares else "",
        "diff right": f"{sum(diffs)} of {len(diffs)}",
    }


def rows(path, rounds):
    verdicts = {}
    for number in range(rounds):
        folder = path / f"causes-{number}"
        folder.mkdir()
        subprocess.run([sys.executable, _JOBS], cwd=folder, check=True, capture_output=True)
        for job in sorted(folder.iterdir()):
            verdicts.setdefault(job.name, []).append(_judge(job))

    def all_of(is_healthy):
        return [
            v for n, own in verdicts.items() if n.startswith("Healthy") == is_healthy for v in own
        ]

    return [
        *(_row(name, own) for name, own in verdicts.items()),
        _row("all faults", all_of(False)),
        _row("all healthy jobs", all_of(True)),
    ]
