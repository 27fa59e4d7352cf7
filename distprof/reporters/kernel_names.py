"""Kernels' names, short enough to read. Any other name is left as it is."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable

_ROOM = 72  # Before what is added to tell two apart.
_LONGEST_FUNCTION, _LONGEST_WORD = 96, 48
_MOST_READ = 8000  # Characters of a name.
_MOST_DIFFERENCES = 3

_CPP = re.compile(r"(void |std::enable_if).*|[\w:]+(<.*>)?(\([^()]*\))?", re.ASCII)
_ANONYMOUS = "(anonymous namespace)::"
_NAMESPACE = re.compile(r"\b\w+::(?=\w)(?!operator\b)")
_QUIET_NAMESPACES = ("at", "c10", "std", "internal", "at_cuda_detail", "_GLOBAL__N_1")
_ELEMENT = re.compile(
    r"\b(?:float[24]?|double|Half|BFloat16|Float[48]_\w+|__half|__\w+_bfloat16|\w*(?:float\d+|half)_t)\b"
)
# torch chooses the type in one lambda, and it shows only in the parameters of the next.
_DISPATCHED = re.compile(r"\(\)#\d+\}[^{]*\{lambda\(([^()]+)")
_BUILT_IN = re.compile(
    r"bool|char|short|int|long|signed|unsigned|void|const|true|false|lambda|operator|decltype"
)
# What nearly every instance of a template has, and so says nothing of this one.
_PLUMBING = re.compile(
    r"gpu_\w*kernel\w*|[AB]?(Unary|Binary)Functor|BinaryOp\w*Functor|ReduceOp|func_wrapper_t"
    r"|[Aa]rray|tuple|sequence|integral_constant|OpaqueType|NullType|_?_?(Load|Store)With\w+"
    r"|\w*(OffsetCalculator|Metadata|Policy|Shape|Traits|Params|Iterator|TileState|Impl)\w*"
    r"|at|c10|std|native|detail|conv|gemm|kernel|threadblock|arch|layout"  # Scopes, when mangled.
)


def short_names(names: Iterable[str]) -> dict[str, str]:
    """By full name. No two are the same, so pass all those that a reader will see together."""
    alike: dict[str, list[str]] = defaultdict(list)
    for name in sorted(set(names)):
        alike[_shortened(name[:_MOST_READ]) or name].append(name)
    found = {name: name for name in alike if name in alike[name]}
    taken = set(found)
    for short, group in alike.items():
        for name, differences in _differences(group).items():
            if name not in found:
                text = short + f" [{', '.join(differences)}]" * bool(differences)
                numbered = (f"{text} #{number}" for number in itertools.count(2))
                found[name] = next(e for e in itertools.chain([text], numbered) if e not in taken)
                taken.add(found[name])
    return found


def _shortened(name: str) -> str | None:
    if re.match(r"_ZN?L?\d", name):
        return _from_mangled(name)
    if re.fullmatch(r"\w+", name, re.ASCII):
        return _from_words(name, _ROOM) if len(name) > _ROOM else None
    if len(name) <= _LONGEST_WORD and not name.startswith("void ") and "::" not in name:
        return None  # It may be a range that the user named, such as "load(batch)".
    name = name.replace(_ANONYMOUS, "")
    return _from_cpp(name) if _CPP.fullmatch(name) and re.search("[<(]", name) else None


def _from_words(name: str, room: int) -> str:
    """Of a generated name: its start, which has the operation, its tile and its serial number."""
    if len(name) <= room:
        return name
    tile = re.search(r"(?<=_)[A-Za-z]{0,8}\d{1,4}x\d{1,4}(x\d{1,4})?", name)
    serial = re.search(r"(?<=[a-z]_)\d{1,6}$", name) if name.startswith("triton_") else None
    start = name[: 24 if name.startswith("Cijk_") else room - 16]
    whole_words = start.rpartition("_")[0]
    start = whole_words if len(whole_words) > len(start) / 2 else start
    if serial:
        return f"{start}…{serial[0]}"
    return f"{start}…{tile[0]}…" if tile and tile.end() > len(start) else f"{start}…"


def _from_cpp(name: str) -> str | None:
    bare = _without_brackets(name, "()")
    outer = _without_brackets(bare, "<>").split()
    if not outer:
        return None
    arguments = bare.rpartition(f"{outer[-1]}<")[2] if f"{outer[-1]}<" in bare else ""
    arguments = re.sub(r"\s+(?=>)", "", _NAMESPACE.sub("", arguments)).strip()
    function = _function_of(outer[-1].split("::"))
    words = [w for w in re.findall(r"\b[A-Za-z_]\w*", arguments) if not _BUILT_IN.fullmatch(w)]
    if all(map(_ELEMENT.fullmatch, words)) and len(function) + len(arguments) < _ROOM:
        return function + f"<{arguments}" * bool(arguments)
    dispatched = _DISPATCHED.search(name)
    types = dispatched[1] if dispatched else arguments
    element = _ELEMENT.search(types) or re.search(r"(?<!unsigned )\b(int|long|bool)\b", types)
    return _templated(function, words, element[0] if element else None)


def _from_mangled(name: str) -> str:
    """Each identifier follows its length. The types are not decoded."""
    words: list[str] = []
    scopes = scopes_end = at = 0
    # The first two kinds are a literal and a reference back, whose digits are no length.
    token = re.compile(r"L[a-z]n?\d+E|[ST][\dA-Z]{0,3}_|DF\d+|(\d{1,4})")
    while match := token.search(name, at):
        at = match.end() + int(match[1] or 0)
        # An enumerator's value looks like a length, and is followed by E.
        if re.fullmatch(r"(?!E[A-Z]|E$)[A-Za-z_]\w*", word := name[match.end() : at]):
            if not words or (name.startswith("_ZN") and match.start() == scopes_end):
                scopes, scopes_end = scopes + 1, at
            words.append(word)
    if not scopes:
        return _from_words(name, _ROOM)
    element = next(filter(_ELEMENT.fullmatch, words), "bfloat16" if "DF16b" in name else None)
    return _templated(_function_of(words[:scopes]), words[scopes:], element)


def _function_of(path: list[str]) -> str:
    """With its library, unless that is torch."""
    libraries = [each for each in path[:-1] if each not in _QUIET_NAMESPACES]
    kept = [] if path[0] == "at" else libraries[:1]
    return "::".join(_from_words(each, _LONGEST_FUNCTION) for each in [*kept, path[-1]])


def _templated(function: str, words: list[str], element: str | None) -> str:
    """With the arguments that say what it computes, and on what."""
    kept: list[str] = []
    for word in dict.fromkeys(words):
        if not (_PLUMBING.fullmatch(word) or _ELEMENT.fullmatch(word)):
            if kept and len(function) + len(", ".join([*kept, word, element or ""])) > _ROOM:
                break
            kept.append(_from_words(word, _ROOM))
    if element:
        kept.append(element[:_LONGEST_WORD])
    return f"{function}<{', '.join(kept)}>" if kept else function


def _without_brackets(text: str, pair: str) -> str:
    kept, depth = [], 0
    for piece in re.split(f"([{pair}])", text):
        depth += piece == pair[0]
        if not depth:
            kept.append(piece)
        depth -= depth > 0 and piece == pair[1]
    return "".join(kept)


def _differences(names: list[str]) -> dict[str, list[str]]:
    """For each, the first words in which it parts from the others."""
    found: dict[str, list[str]] = {name: [] for name in names}
    if len(names) == 1:
        return found
    words = {name: _words_of(name[:_MOST_READ]) for name in names}
    groups = [names]
    for _ in range(_MOST_DIFFERENCES):
        parted: dict[tuple[int, str], list[str]] = defaultdict(list)
        for number, group in enumerate(groups):
            columns = itertools.zip_longest(*(words[name] for name in group), fillvalue="")
            column = next((each for each in columns if len(set(each)) > 1), ())
            for name, word in zip(group, column, strict=False):
                found[name] += [word[:_LONGEST_WORD]] * bool(word)
                parted[number, word].append(name)
        groups = [group for group in parted.values() if len(group) > 1]
    return found


def _words_of(name: str) -> list[str]:
    if name.startswith("_Z"):
        return [a or b for a, b in re.findall(r"L[a-z](\d+)E|([A-Za-z_]+|\d+)", name)]
    if re.fullmatch(r"\w+", name):
        return name.split("_")
    # A lambda's number is that of the type dispatched on, which its parameters give by name.
    plain = re.sub(r"\{lambda\(\)#\d+\}", "", name.replace(_ANONYMOUS, ""))
    return re.findall(r"-?\w+", _NAMESPACE.sub("", plain))
