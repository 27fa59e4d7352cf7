"""The JSON of `distprof report` and `distprof diff`, without starting a process."""

from distprof.analysis.speed.changes import compare
from distprof.analysis.speed.run_costs import Run
from distprof.cli.report import analyse
from distprof.reporters.diff import diff_json
from distprof.reporters.report.data import report_json


def read_report(inputs):
    return report_json(analyse(inputs).report)


def read_diff(before, after):
    return diff_json(compare(*(Run(*analyse([path])[:2]) for path in (before, after))))
