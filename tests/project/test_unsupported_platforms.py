"""An install that cannot work stops before it compiles, and gives the cause and the remedy."""

import platform
import runpy
import shutil
import sys
import sysconfig

import pytest

pytestmark = pytest.mark.install


@pytest.fixture
def build(tmp_path, monkeypatch, pytestconfig):
    """Runs setup.py on a copy of the project, and returns what it exits with."""
    # These must load before the platform is disguised.
    import pybind11.setup_helpers  # noqa: F401
    import setuptools.command.build_ext
    import setuptools.command.build_py  # noqa: F401

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["setup.py", "build_ext"])
    shutil.copy(pytestconfig.rootpath / "setup.py", tmp_path)

    def run():
        with pytest.raises(SystemExit) as refusal:
            runpy.run_path("setup.py")
        assert str(refusal.value).startswith("Cannot install distprof: ")
        return str(refusal.value)

    return run


@pytest.mark.parametrize(
    ("owner", "name", "value", "cause", "remedy"),
    [
        (sys, "platform", "darwin", "this is darwin", "Use a Linux container"),
        (sys, "platform", "win32", "this is win32", "Use a Linux container"),
        (sys, "maxsize", 2**31 - 1, "32-bit", "Use a 64-bit Python"),
        (platform, "machine", lambda: "ppc64le", "is ppc64le", "x86-64 or aarch64"),
        (platform, "machine", lambda: "aarch64_be", "is aarch64_be", "x86-64 or aarch64"),
        (sys.implementation, "name", "pypy", "this is pypy", "Use CPython 3.11 to 3.15"),
        (sys, "version_info", (3, 10, 9), "3.10 is too old", "Use CPython 3.11 to 3.15"),
        (sys, "version_info", (3, 16, 0), "Python 3.16", "or a newer distprof"),
    ],
)
def test_platform_is_refused(build, monkeypatch, owner, name, value, cause, remedy):
    with monkeypatch.context() as disguise:
        disguise.setattr(owner, name, value)
        message = build()
    assert cause in message and remedy in message


def test_free_threaded_3_13_is_refused(build, monkeypatch):
    with monkeypatch.context() as disguise:
        disguise.setitem(sysconfig.get_config_vars(), "Py_GIL_DISABLED", 1)
        disguise.setattr(sys, "version_info", (3, 13, 2))
        message = build()
    assert "free-threaded Python 3.13" in message and "Use free-threaded 3.14" in message


def test_missing_headers_name_their_package(build, monkeypatch, tmp_path):
    monkeypatch.setattr(sysconfig, "get_path", lambda *_, **__: str(tmp_path))
    message = build()
    assert f"there is no {tmp_path}/Python.h" in message
    assert f"python3.{sys.version_info.minor}-dev with apt" in message


def test_missing_compiler_names_its_package(build, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    message = build()
    assert "`no-such-compiler` cannot be run" in message and "g++ with apt" in message


def test_old_compiler_is_refused_with_its_own_words(build, monkeypatch, tmp_path):
    (tmp_path / "old").write_text('exec g++ "$@" -std=c++11\n')
    monkeypatch.setenv("CXX", "sh old")
    message = build()
    assert "`sh old` cannot compile C++17" in message and "GCC 11 or later" in message
    assert "from_chars" in message
