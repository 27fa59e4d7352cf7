"""log_torch is a clear error without torch, and nothing else needs it."""

import sys

import pytest

from distprof import Tracer


def test_keyword_fails_before_anything_runs(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match="pip install torch"):
        Tracer(log_torch=True)


def test_flag_fails_before_the_program_starts_and_the_rest_works(workspace):
    workspace.write("site/sitecustomize.py", "import sys; sys.modules['torch'] = None")
    env = {"PYTHONPATH": str(workspace / "site")}
    result = workspace.distprof("--log-torch", "-c", "print('ran')", env=env, status=1)
    assert result.stdout == ""
    assert "log_torch needs torch" in result.stderr
    assert workspace.traced("len('')", env=env).counts["builtins.len"] == 1
