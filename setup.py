"""Builds the two extensions and installs the start-up hook."""

import copy
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pybind11
from pybind11.setup_helpers import Pybind11Extension
from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

if sys.platform != "linux":
    sys.exit(f"distprof runs on Linux only, and this is {sys.platform}.")

STARTUP_HOOK = Path("src/distprof.pth")


class BuildWithStartupHook(build_py):
    """Puts the .pth file at the top of the wheel, editable or not."""

    def run(self):
        super().run()
        # An editable wheel is packed from the install folder, and ignores the build folder.
        install = self.get_finalized_command("install")
        folder = install.install_lib if self.editable_mode else self.build_lib
        self.mkpath(folder)
        self.copy_file(str(STARTUP_HOOK), os.path.join(folder, STARTUP_HOOK.name))


class BuildAsOneUnit(build_ext):
    """Compiles each extension as one file. Parsing the headers once takes a third of the time."""

    def build_extensions(self):
        self.parallel = self.parallel or len(self.extensions)
        super().build_extensions()

    def build_extension(self, extension):
        unit = Path(self.build_temp, f"{extension.name}.cpp")
        unit.parent.mkdir(parents=True, exist_ok=True)
        # Python.h sets macros that the standard headers must see.
        parts = ["Python.h", *(Path(each).relative_to("csrc") for each in extension.sources)]
        unit.write_text("".join(f'#include "{part}"\n' for part in parts))
        joined = copy.copy(extension)
        joined.sources = [str(unit)]
        super().build_extension(joined)


def private_runtime_flags():
    """Link the C++ runtime statically where the toolchain can.

    The recorder loads before the program's imports. If it loaded the system's libstdc++, a library
    that brings a newer one would get the old one and fail to import.
    """
    compiler = shlex.split(os.environ.get("CXX") or sysconfig.get_config_var("CXX") or "c++")
    try:
        archive = subprocess.check_output([*compiler, "-print-file-name=libstdc++.a"], text=True)
    except (OSError, subprocess.CalledProcessError):
        return []
    return ["-static-libstdc++", "-Wl,--exclude-libs,ALL"] if os.path.isabs(archive) else []


def extension(package, name):
    is_level_chosen = any(flag.startswith("-O") for flag in os.environ.get("CXXFLAGS", "").split())
    flags = [] if is_level_chosen else ["-O3"]
    flags += ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-fno-plt"]
    for others_headers in (sysconfig.get_path("include"), pybind11.get_include()):
        flags += ["-isystem", others_headers]
    if os.environ.get("DISTPROF_WERROR"):
        flags.append("-Werror")
    return Pybind11Extension(
        f"distprof.{package}._{name}",
        sorted(map(str, Path("csrc", name).glob("*.cpp"))),
        depends=sorted(map(str, [Path("csrc/format.h"), *Path("csrc", name).glob("*.h")])),
        include_dirs=["csrc"],
        # A tag of our own keeps pybind11's shared state apart from torch's.
        define_macros=[("PYBIND11_COMPILER_TYPE", '"distprof"')],
        cxx_std=17,
        extra_compile_args=flags,
        extra_link_args=["-pthread", *private_runtime_flags()],
    )


setup(
    ext_modules=[extension("capture", "recorder"), extension("timeline", "reader")],
    cmdclass={"build_ext": BuildAsOneUnit, "build_py": BuildWithStartupHook},
)
