"""The calls of nn.Modules, from a recording's marks, an export's slices or torch's frames."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distprof.model.arrays import Integers, Mask
from distprof.model.events import Events
from distprof.model.json_part import JsonPart
from distprof.model.launches import threads_of
from distprof.model.parts import Losses, Part
from distprof.model.recorded_part import RecordedPart
from distprof.readers import _reader
from distprof.readers.functions import decode_text
from distprof.readers.json_traces import categories
from distprof.readers.json_traces.arguments import object_of

_MODULE = categories.OUR_MARKS.index("module")
_TORCHS_PREFIX, _TORCHS_NUMBER = "nn.Module: ", re.compile(r"_\d+$")
_CLASS, _MOST_CLASSES = re.compile(r'"class":\s*"(?:[^"\\]|\\.)*"'), 1000
_LOOKS = 2  # The first call may have begun before the marks did.


class ModuleName(NamedTuple):
    name: str
    class_name: str
    is_path: bool  # torch's are not: it numbers the modules of each class, as in Linear_3.


class ModuleCalls(NamedTuple):
    names: list[ModuleName]
    modules: Integers  # Among the names.
    threads: Integers
    starts: Integers
    ends: Integers
    are_all: bool = True  # Or an export has left out the shortest.

    def only(self, mask: Mask) -> ModuleCalls:
        columns = self.modules[mask], self.threads[mask], self.starts[mask], self.ends[mask]
        return ModuleCalls(self.names, *columns, self.are_all)


def module_calls(part: Part, forwards: Integers) -> ModuleCalls | None:
    """`forwards` are the stretches in which a model ran, by their start."""
    if isinstance(part, RecordedPart):
        may_have = part.stream.has_operators or _has_marks(part, forwards)  # log_torch marks them.
        found = _recorded(part) if may_have else None
    else:
        assert isinstance(part, JsonPart)
        found = _exported(part) if part.is_ours else _of_torch(part)
        if found and (part.is_filtered or part.file.earlier_losses["over_max_events"]):
            found = found._replace(are_all=False)
    return found if found and len(found.starts) else None


def _has_marks(part: RecordedPart, forwards: Integers) -> bool:
    """Most recordings have none, so only a model's first runs after each change are read."""
    stream, levels = part.stream, part.stream.levels
    ticks = [
        *(ticks for ticks, _ in levels.changes),
        *(each["opened"] for each in levels.captures.values() if "opened" in each),
    ]
    forwards = forwards[(forwards[:, 1] > part.start_ns) & (forwards[:, 0] < part.stop_ns)]
    firsts = np.searchsorted(forwards[:, 0], [part.start_ns, *map(stream.clock.to_ns, ticks)])
    looks = np.unique(np.append(firsts[:, None] + np.arange(_LOOKS), len(forwards) - 1))
    for start_ns, end_ns in forwards[looks[(looks >= 0) & (looks < len(forwards))]].tolist():
        sink = _reader.MarkRows(stream.clock.pairs())
        try:
            stream.replay(start_ns, end_ns, end_ns).feed(sink)
        except _reader.BadInput:
            return False
        if len(_module_rows(sink)):
            return True
    return False


def _module_rows(sink: _reader.MarkRows) -> Integers:
    """As Row in csrc/reader/aggregate/mark_rows.h."""
    rows = np.frombuffer(sink.rows(), np.int64).reshape(-1, 7)
    own: Integers = rows[rows[:, 4] == _MODULE]
    return own


def _recorded(part: RecordedPart) -> ModuleCalls:
    sink = _reader.MarkRows(part.stream.clock.pairs())
    part.feed(sink, Losses())  # Any damage was counted with the calls.
    starts, ends, _, threads, _, names, arguments = _module_rows(sink).T
    keys, modules = np.unique(names << 32 | arguments, return_inverse=True)
    texts = sink.texts()
    found = [
        ModuleName(decode_text(texts[key >> 32]), _class_in(texts[key % 2**32]), True)
        for key in keys.tolist()
    ]
    return ModuleCalls(found, modules, threads, starts, np.maximum(ends, starts))


def _exported(part: JsonPart) -> ModuleCalls | None:
    events = part.events().labelled(lambda category, _: category == "module")
    if not len(events):
        return None
    classes, kinds = _classes_of(events)
    keys, modules = np.unique(events.label.astype(np.int64) << 32 | kinds, return_inverse=True)
    names = [
        ModuleName(events.labels[key >> 32][1], classes[key % 2**32], True) for key in keys.tolist()
    ]
    return ModuleCalls(names, modules, threads_of(events), events.starts, events.ends)


def _classes_of(events: Events) -> tuple[list[str], Integers]:
    """The distinct ones, and each slice's. A path may have several, as a wrapper's has."""
    classes, kinds, left = [""], np.zeros(len(events), np.int64), np.arange(len(events))
    while len(left) and len(classes) < _MOST_CLASSES:
        rest = replace(events, indexes=events.indexes[left])
        (text,) = rest.trace.arguments(rest.indexes[:1].tolist())
        if not (member := _CLASS.search(decode_text(text))):
            break
        is_alike: Mask = np.frombuffer(rest.chosen().contain(member[0]), np.bool_)
        is_alike = np.append(True, is_alike[1:])  # Even if its text is not UTF-8.
        kinds[left[is_alike]], left = len(classes), left[~is_alike]
        classes.append(_class_in(text))
    return classes, kinds


def _of_torch(part: JsonPart) -> ModuleCalls | None:
    events = part.events().labelled(
        lambda category, name: category == "python_function" and name.startswith(_TORCHS_PREFIX)
    )
    if not len(events):
        return None
    labels, modules = np.unique(events.label, return_inverse=True)
    texts = (events.labels[label][1].removeprefix(_TORCHS_PREFIX) for label in labels.tolist())
    names = [ModuleName(text, _TORCHS_NUMBER.sub("", text), False) for text in texts]
    return ModuleCalls(names, modules, threads_of(events), events.starts, events.ends)


def _class_in(arguments: bytes) -> str:
    return str(object_of(arguments).get("class", ""))
