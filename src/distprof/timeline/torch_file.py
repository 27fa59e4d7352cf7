"""A trace that torch.profiler wrote, inside a recording or on its own."""

import codecs
import json
import mmap
from collections import Counter
from collections.abc import Buffer
from pathlib import Path
from typing import Any

from distprof.errors import InputError, reason
from distprof.timeline import _reader

_GZIP_MAGIC = b"\x1f\x8b"
_LONGEST_SUMMARY_BYTES = 4 << 20
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def read_torch_trace(path: Path) -> _reader.TorchTrace:
    return _read(path)[0]


def _read(path: Path) -> tuple[_reader.TorchTrace, Buffer]:
    try:
        content = _content(path)
        return _reader.TorchTrace(content), content
    except (OSError, ValueError, _reader.BadInput) as error:
        raise InputError(
            f"Cannot read {path}: {reason(error)}. "
            "Give a recording (a .distprof folder), or a trace in Chrome's JSON format."
        ) from None


def _content(path: Path) -> Buffer:
    content: bytes | mmap.mmap
    with path.open("rb") as file:
        if path.is_file() and path.stat().st_size:
            content = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        else:
            content = file.read()
    if content[:2] == _GZIP_MAGIC:
        content = _gunzip(content)
    if content[:2] in _UTF16_MARKS:
        return content[:].decode("utf-16", "replace").encode()
    return memoryview(content)[3:] if content[:3] == codecs.BOM_UTF8 else content


def _gunzip(data: Buffer) -> bytes:
    """A file that was cut short gives what it holds."""
    from isal import isal_zlib

    members = []
    while bytes(memoryview(data)[:2]) == _GZIP_MAGIC:
        decompressor = isal_zlib.decompressobj(wbits=31)
        try:
            members.append(decompressor.decompress(data))
        except isal_zlib.error:  # type: ignore[misc]
            raise ValueError("its gzip data is damaged") from None
        data = decompressor.unused_data
    return b"".join(members)


def metadata_names(trace: _reader.TorchTrace) -> dict[tuple[str, str | None], str]:
    """The names of processes, keyed (pid, None), and of threads, keyed (pid, tid)."""
    names: dict[tuple[str, str | None], str] = {}
    for pid, tid, topic, arguments in trace.metadata():
        if topic in ("process_name", "thread_name"):
            name = str(json.loads(arguments).get("name", "")).strip()
            names[pid, tid if topic == "thread_name" else None] = name
    return names


def _summary_in(content: Buffer) -> dict[str, Any]:
    """The last key of a trace that distprof wrote. It is empty for any other."""
    _, key, text = bytes(memoryview(content)[-_LONGEST_SUMMARY_BYTES:]).rpartition(b'"distprof":')
    try:
        return dict(json.JSONDecoder().raw_decode(text.decode().strip())[0]) if key else {}
    except (ValueError, TypeError, RecursionError):
        return {}


def _losses_in(summary: dict[str, Any]) -> Counter[str]:
    losses = summary.get("losses")
    counts = losses.items() if isinstance(losses, dict) else ()
    return Counter({name: count for name, count in counts if isinstance(count, int)})


class TorchFile:
    """One that stands alone. It is read again for each pass, so that many fit in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        trace, content = _read(path)
        self.summary = _summary_in(content)
        self.earlier_losses = _losses_in(self.summary)
        first_ns = trace.first_ns()
        if first_ns is None:
            raise InputError(f"{path} holds no events. Check that the profiler ran.")
        self.first_ns = first_ns
        self.start_ns = trace.base_ns + first_ns
        if abs(self.start_ns) >= 2**61:
            raise InputError(f"{path} has times that no clock gives. Check baseTimeNanoseconds.")
        self.event_count = trace.event_count
        self.communication_kernels = [] if self.summary else trace.communication_kernels()
        self.rank = trace.rank if trace.rank >= 0 else None
