"""The job goes on whatever happens to its recording's folder."""

import pytest

from support.faults import command_for, each_way, without_privileges
from support.ranks import free_port, variables

PROGRAM = """
    import glob, os, shutil, subprocess, sys
    def first(): pass
    def work(): pass
    def last(): pass
    def make_read_only():
        for path in glob.glob("trace.distprof/*"): os.chmod(path, 0o400)
        os.chmod("trace.distprof", 0o500)
    def go_on():
        for _ in range(60_000): work()
        subprocess.run([sys.executable, "-c", ""], check=True)
        if not (pid := os.fork()):
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0
        last()
        print("done")
        sys.exit(3)
    first()
"""


@each_way
@pytest.mark.parametrize("change", ["shutil.rmtree({})", "os.rename({}, 'moved')"])
def test_deleted_or_moved_recording_is_reported(workspace, way, change):
    source = change.format("'trace.distprof'") + "; go_on()"
    result = workspace.run(*command_for(workspace, way, PROGRAM, source), status=3)
    assert result.stdout == "done\n" and "Traceback" not in result.stderr
    assert "no trace was written. The recording " in result.stderr
    assert "was deleted or moved" in result.stderr and "is kept" not in result.stderr
    assert not (workspace / "trace.distprof").exists()
    if "rename" in change:
        assert workspace.exported("moved").counts["<module>"]


def test_long_job_says_at_once_that_its_recording_has_gone(workspace):
    source = "import os, time\nos.rename('trace.distprof', 'moved')\nwhile True: time.sleep(0.01)"
    command = command_for(workspace, "plain", source)
    job = workspace.start(*command, env={"DISTPROF_MODE": "standby"})
    assert "was deleted or moved, so tracing has stopped" in job.stderr.readline()


@each_way
def test_read_only_recording_still_gives_its_newest_calls(workspace, way):
    command = command_for(workspace, way, PROGRAM, "last(); make_read_only(); go_on()")
    result = workspace.run(*command, status=3, preexec_fn=without_privileges)
    assert result.stdout == "done\n" and "cannot grow (Permission denied)" in result.stderr
    assert workspace.trace().named("last")[-1].callers()[0] == "go_on"


@each_way
def test_rank_in_a_read_only_recording_says_how_to_get_its_trace(workspace, way):
    command = command_for(workspace, way, PROGRAM, "make_read_only(); last()")
    env = variables(0, 2, free_port())
    result = workspace.run(*command, env=env, preexec_fn=without_privileges)
    assert "The recording is kept: run `distprof export " in result.stderr
    assert workspace.exported("trace.distprof").only("last")


def test_later_block_runs_untraced_in_a_folder_that_has_become_read_only(workspace):
    source = """
    from distprof import Tracer
    for _ in range(2):
        with Tracer("out/trace.json"):
            os.chmod("out", 0o500), last(), print("ran")
    """
    command = command_for(workspace, "plain", PROGRAM, source)
    result = workspace.run(*command, preexec_fn=without_privileges)
    assert result.stdout == "ran\nran\n"
    assert "The recording is kept" in result.stderr and "runs untraced" in result.stderr
    assert workspace.exported("out/trace.distprof").only("last")
