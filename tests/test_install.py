"""The package as users install it."""

import shutil
import sys
import zipfile
from email import message_from_bytes

import pytest

from support.workspace import Workspace

pytestmark = [pytest.mark.install, pytest.mark.xdist_group("install")]

PARENT_AND_CHILD = """
    import subprocess, sys
    def work(): pass
    work()
    if not sys.argv[1:]:
        subprocess.run([sys.executable, __file__, "child"], check=True)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, pytestconfig):
    """Built from an sdist, so that a file missing from either shows."""
    folder = Workspace(tmp_path_factory.mktemp("build"))
    leftovers = shutil.ignore_patterns(
        ".*", "build", "*.so", "*.egg-info", "trace.json*", "*.distprof*"
    )
    shutil.copytree(pytestconfig.rootpath, folder / "source", ignore=leftovers)
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", "source"]
    folder.run(*build, env={"CXXFLAGS": "-O0"})
    (wheel,) = (folder / "dist").glob("*.whl")
    return wheel


def make_python(workspace):
    workspace.run(sys.executable, "-m", "venv", "--without-pip", "venv")
    return workspace / "venv/bin/python"


def pip(workspace, python, *arguments):
    workspace.run(sys.executable, "-m", "pip", "--python", python, *arguments)


def test_wheel_traces_children_arms_and_uninstalls_its_hook(workspace, wheel):
    python = make_python(workspace)
    pip(workspace, python, "install", "--no-index", "--no-deps", wheel)
    workspace.run("venv/bin/distprof", workspace.write("program.py", PARENT_AND_CHILD))
    assert workspace.trace().counts["work"] == 2
    source = "import os; print(os.path.isdir('armed.distprof'), os.environ['PYTHONPATH'])"
    env = {"DISTPROF_MODE": "standby", "DISTPROF_OUTPUT_FILE": "armed.json", "PYTHONPATH": "mine"}
    assert workspace.run(python, "-c", source, env=env).stdout == "True mine\n"
    pip(workspace, python, "uninstall", "--yes", "distprof")
    assert not list((workspace / "venv").rglob("*distprof*"))


def test_wheel_has_the_assets_of_the_page(wheel, pytestconfig):
    source = pytestconfig.rootpath / "src"
    assets = {str(each.relative_to(source)) for each in source.glob("distprof/page/assets/*")}
    with zipfile.ZipFile(wheel) as archive:
        assert assets and assets <= set(archive.namelist())


def test_torch_is_only_an_extra(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        requirements = message_from_bytes(archive.read(name)).get_all("Requires-Dist")
    assert [each for each in requirements if "torch" in each] == ['torch>=2.4; extra == "torch"']


def test_package_that_is_only_on_the_path_still_traces_children(workspace, wheel):
    python = make_python(workspace)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(workspace / "packages")
    script = workspace.write("program.py", PARENT_AND_CHILD + "    print(sys.path)")
    env = {"PYTHONPATH": str(workspace / "packages")}
    for customised in (0, 1):
        plain = workspace.run(python, script, env=env)
        traced = workspace.run(python, "-m", "distprof", "--quiet", script, env=env)
        assert (traced.stdout, traced.stderr) == (
            plain.stdout,
            plain.stderr + "mine\n" * customised,
        )
        assert workspace.trace().counts["work"] == 2
        workspace.write("packages/sitecustomize.py", "import os; os.write(2, b'mine\\n')")
