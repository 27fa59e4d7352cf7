"""distprof export, on recordings that are whole, damaged or not recordings at all."""

import json
import shutil

import pytest

from support.simulated_gpu import write_gpu_trace

PROGRAM = """
    import distprof
    def work(): len("")
    for number in range(3000):
        work()
        if number % 100 == 0:
            with distprof.span("span", number=number): work()
"""


def test_export_gives_the_same_trace_again_plain_or_compressed(workspace):
    trace = workspace.traced(PROGRAM)
    workspace.distprof("export", "trace.distprof", "-o", "again.json.gz")
    assert workspace.trace("again.json.gz").events == trace.events
    assert set(trace.summary) >= {"version", "processes", "clock_error_seconds", "losses"}


def test_recording_can_be_moved_and_merged_with_another(workspace):
    workspace.traced(PROGRAM)
    shutil.copytree(workspace / "trace.distprof", workspace / "copied here")
    workspace.traced(PROGRAM)
    merged = workspace.exported("copied here", "trace.distprof", "trace.distprof.old")
    assert merged.counts["span"] == 60
    merged.check_in_perfetto()


def test_trace_can_be_cut_down_later(workspace):
    trace = workspace.traced(PROGRAM)
    assert workspace.exported("trace.json").counts == trace.counts
    assert len(workspace.exported("trace.json", "--max-events", 20).slices) == 20
    assert "is an input" in workspace.distprof("export", "trace.json", status=2).stderr


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("absent", "No such file"),
        ("empty", "is not a recording"),
        ("notes.txt", "it is not JSON"),
        ("nothing.json", "holds no events"),
        ("future", "Upgrade distprof"),
    ],
)
def test_bad_input_is_a_clear_error_that_keeps_the_last_trace(workspace, path, message):
    (workspace / "empty").mkdir()
    workspace.write("notes.txt", "hello")
    workspace.write("nothing.json", '{"traceEvents": []}')
    workspace.write("future/recording.json", json.dumps({"distprof_format": 99, "options": {}}))
    workspace.write("trace.json", "earlier")
    result = workspace.distprof("export", path, status=1)
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert (workspace / "trace.json").read_text() == "earlier"


def test_output_that_fills_the_disk_leaves_the_last_trace_and_no_draft(workspace):
    workspace.traced(PROGRAM)
    before = sorted(workspace.path.iterdir()), (workspace / "trace.json").read_bytes()
    limited = 'ulimit -f 100; exec "$@"'
    command = ["sh", "-c", limited, "sh", *workspace.last.args[:3], "export", "trace.distprof"]
    assert "File too large" in workspace.run(*command, status=1).stderr
    assert (sorted(workspace.path.iterdir()), (workspace / "trace.json").read_bytes()) == before


def test_control_characters_in_names_do_not_reach_the_terminal(workspace):
    result = workspace.distprof("-o", "\x1b[31m.json", "-c", "pass")
    assert "\x1b" not in result.stderr
    assert "\\x1b[31m.json" in result.stderr


def test_trace_that_is_exported_again_keeps_its_losses_and_says_what_cannot_apply(workspace):
    trace = workspace.traced(PROGRAM, "--max-events", "100")
    assert workspace.exported("trace.json", "--min-duration=1s").losses == trace.losses
    assert "--min-duration applies to recordings only" in workspace.last.stderr


def test_output_inside_an_input_folder_is_not_read_back(workspace):
    trace = workspace.traced(PROGRAM)
    (workspace / "traces").mkdir()
    shutil.copy(trace.path, workspace / "traces")
    for _ in range(2):
        workspace.distprof("export", "traces", "-o", "traces/merged.json")
    assert workspace.trace("traces/merged.json").counts == trace.counts


def test_export_of_a_folder_replaces_its_own_output_and_never_torchs(workspace):
    for name, rank in (("trace.json", 0), ("other.json", 1)):
        write_gpu_trace(workspace / name, rank, range(3), 1, False)
    torchs = (workspace / "trace.json").read_bytes()
    assert "would be replaced" in workspace.distprof("export", ".", status=2).stderr
    assert (workspace / "trace.json").read_bytes() == torchs
    assert workspace.exported(".").counts == workspace.exported(".").counts


def test_answer_that_cannot_be_printed_is_a_clear_error(workspace):
    workspace.traced("pass")
    with open("/dev/full", "w") as full:
        errors = workspace.distprof("status", stdout=full, status=1).stderr
    assert errors.startswith("distprof: error: Cannot print the answer: No space left")


def test_advice_to_keep_slices_never_drops_a_cut(workspace):
    workspace.traced(PROGRAM)
    workspace.exported("--last=1h", "--max-events=10")
    assert "to keep them, add " in workspace.last.stderr
