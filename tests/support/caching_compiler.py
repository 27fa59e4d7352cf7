"""caching_compiler.py CACHE COMPILER ARGUMENT...: reuses the output of an equal compile or link.

Each installer builds in a folder and an environment of its own, which ccache would take for a
difference. So paths do not count here, and the contents of the project's files do.
"""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path


def inputs(arguments: list[str]) -> Iterator[bytes]:
    words = iter(arguments)
    for word in words:
        if word in ("-o", "-isystem"):
            next(words)
        elif Path(word).is_file():
            yield Path(word).read_bytes()
        elif not word.startswith("-I/"):
            yield word.encode()
    for path in sorted(Path("csrc").rglob("*")):
        if path.is_file():
            yield bytes(path)
            yield path.read_bytes()


def main(cache: str, *command: str) -> int:
    arguments = list(command)
    if "-o" not in arguments:
        return subprocess.call(arguments)
    output = arguments[arguments.index("-o") + 1]
    key = hashlib.sha256(b"\0".join(inputs(arguments))).hexdigest()
    kept = Path(cache, key + Path(output).suffix)
    if kept.exists():
        shutil.copy(kept, output)
    elif status := subprocess.call(arguments):
        return status
    else:
        shutil.copy(output, kept)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
