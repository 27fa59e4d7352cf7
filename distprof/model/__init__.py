"""One model of a job: `trace.Trace`, with its processes and tables.

Only this package imports the readers. The names here are those of theirs that the model hands on.
"""

from distprof.readers.event_costs import EventCosts
from distprof.readers.flight_recorder.dump import FlightDump
from distprof.readers.functions import Function, decode_text, encode_text, python_function
from distprof.readers.identity import Role, TorchThreads
from distprof.readers.inputs import find_inputs, recordings_here, traces_here, unreadable
from distprof.readers.json_traces.memory import history_as_json
from distprof.readers.json_traces.summaries import generators_of, own_files_of, processes_in
from distprof.readers.json_traces.torch_file import (
    BOOKKEEPING_PIDS,
    TorchFile,
    metadata_names,
    object_in,
    value_in,
)
from distprof.readers.recording import liveness
from distprof.readers.recording.levels import FOR_EVER, FULL, LIGHT, MODES, STANDBY
from distprof.readers.recording.liveness import Truncated
from distprof.readers.recording.memory_history import (
    HOST,
    BlockKind,
    Census,
    Holder,
    MemoryHistory,
    Period,
)
from distprof.readers.recording.memory_notes import MemoryReading
from distprof.readers.recording.present import DeviceFault, Making, OpenThread, Passes
from distprof.readers.recording.spots import Failure, Look, Site, Spot, spots_of
from distprof.readers.recording.stream import Stream
from distprof.readers.recording.torch_windows import TorchWindow

__all__ = [
    "BOOKKEEPING_PIDS",
    "FOR_EVER",
    "FULL",
    "HOST",
    "LIGHT",
    "MODES",
    "STANDBY",
    "BlockKind",
    "Census",
    "DeviceFault",
    "EventCosts",
    "Failure",
    "FlightDump",
    "Function",
    "Holder",
    "Look",
    "Making",
    "MemoryHistory",
    "MemoryReading",
    "OpenThread",
    "Passes",
    "Period",
    "Role",
    "Site",
    "Spot",
    "Stream",
    "TorchFile",
    "TorchThreads",
    "TorchWindow",
    "Truncated",
    "decode_text",
    "encode_text",
    "find_inputs",
    "generators_of",
    "history_as_json",
    "liveness",
    "metadata_names",
    "object_in",
    "own_files_of",
    "processes_in",
    "python_function",
    "recordings_here",
    "spots_of",
    "traces_here",
    "unreadable",
    "value_in",
]
