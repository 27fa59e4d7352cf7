"""The names of the files in a recording. docs/format.md describes their contents."""

import os

SUFFIX = ".distprof"
PREVIOUS_SUFFIX = ".old"
MANIFEST = "recording.json"
CALLS_SUFFIX = ".calls"
NOTES_SUFFIX = ".notes"
COLLECTIVES_SUFFIX = ".collectives"
POINTER_SUFFIX = ".local"
WATCH_LOCK = "watch.lock"
REQUEST = "capture-request"
TRACE_ENDINGS = (".json.gz", ".json")


def host_name() -> str:
    """As it begins the name of a stream."""
    return "".join(c if c.isascii() and c.isalnum() else "_" for c in os.uname().nodename)


def open_marker(ticket_id: str) -> str:
    """This file exists for as long as processes with that ticket may add to the recording."""
    return f"open-{ticket_id}"


def seat_file(seat_id: str) -> str:
    return f"seat-{seat_id}.json"


def claim_file(digest: str) -> str:
    return f"written-{digest}"


def exit_file(nonce: str) -> str:
    return f"exit-{nonce}"


def torch_window(stream: str, number: int) -> str:
    return f"{stream}.torch-{number}.json"


def is_recording_file(name: str) -> bool:
    """Strict, because only such files are ever deleted."""
    import re

    stream_file = r"\w*-\d+-[0-9a-f]{8}\.(calls|notes|collectives|local|torch-\d+\.json)(\.tmp)?"
    any_id = "[0-9a-f]{16}"
    patterns = (name_of(any_id) for name_of in (open_marker, seat_file, claim_file, exit_file))
    pattern = "|".join([*patterns, stream_file])
    return name in (MANIFEST, WATCH_LOCK, REQUEST) or bool(re.fullmatch(pattern, name))


def split_trace_name(name: str) -> tuple[str, str]:
    """The stem and the ending, which is empty if it is not a trace's."""
    for ending in TRACE_ENDINGS:
        if name.lower().endswith(ending):
            return name[: -len(ending)], name[-len(ending) :]
    return name, ""
