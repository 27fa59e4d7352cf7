"""lend.py FOLDER: lends this environment's build tools, and nothing else, to another Python."""

import importlib.util
import sys
from pathlib import Path


def lend_build_tools(folder: Path) -> Path:
    """Returns the folder, which is for PYTHONPATH."""
    folder.mkdir(parents=True)
    for name in ("setuptools", "_distutils_hack", "pybind11"):
        package = Path(importlib.util.find_spec(name).origin).parent
        # setuptools finds its own commands through its metadata.
        for each in (package, *package.parent.glob(f"{name}-*-info")):
            (folder / each.name).symlink_to(each)
    return folder


if __name__ == "__main__":
    lend_build_tools(Path(sys.argv[1]))
