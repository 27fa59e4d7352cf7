"""What a function's name says about the time spent in it."""

from __future__ import annotations

import enum
import functools
import re
from typing import TypeVar

from distprof.common.by_identity import ByIdentity
from distprof.model import Function

K = TypeVar("K")


class Stage(enum.IntEnum):
    """The part of a training step. The outermost counts, but for an optimizer's closure."""

    OTHER = 0
    DATA = 1
    FORWARD = 2
    BACKWARD = 3
    OPTIMIZER = 4  # As in csrc/reader/aggregate/aggregate.h.

    @property
    def is_pass(self) -> bool:
        return self in (Stage.FORWARD, Stage.BACKWARD)


class State(enum.IntEnum):
    """What a library is doing for the program's innermost function."""

    RUNNING = 0
    WAKING = 1  # Another thread or process. As in csrc/reader/aggregate/aggregate.h.
    CHECKPOINT = 2
    LOGGING = 3
    GC = 4
    COMPILE = 5
    IMPORT = 6
    # In the rest, the thread is idle.
    WAITING = 7  # For another thread or process. As in csrc/reader/aggregate/aggregate.h.
    LOADER_WAIT = 8
    COMMUNICATION = 9

    @property
    def is_idle(self) -> bool:
        return self >= State.WAITING


# As in csrc/reader/aggregate/aggregate.h.
_LIBRARY, _INSTALLED, _OWN, _SLEEP, _SKIPPED, _SKIPPED_WITH_CALLEES = range(6)
_PRECEDENCE = {State.GC: 1, State.IMPORT: 1, State.COMPILE: 2}

# Each is matched against "file:name" of a Python function, and ":name" of anything else.
_STAGES = {
    Stage.DATA: r"torch/utils/data/dataloader\.py:(.*\.)?__(next|iter)__$|:enumerate\(DataLoader\)",
    Stage.FORWARD: r"torch/nn/modules/module\.py:(Module\.)?_(wrapped_)?call_impl$"
    r"|torch/_dynamo/eval_frame\.py:OptimizedModule\.__call__|:DistributedDataParallel\.forward"
    r"|:nn\.Module: |.*/loops/optimization/automatic\.py:(.*\.)?_training_step$",
    Stage.BACKWARD: r"torch/(_tensor|autograd/__init__)\.py:(Tensor\.)?(backward|grad)$"
    r"|:autograd::engine::",
    Stage.OPTIMIZER: r"torch/optim/|torch/amp/grad_scaler\.py:(GradScaler\.)?(step|update)$"
    r"|:Optimizer\.(step|zero_grad)#",
}
_STATES = {
    State.LOADER_WAIT: r"torch/utils/data/dataloader\.py:(.*\.)?_get_data$"
    r"|:enumerate\(DataLoader\)#_Multi",
    State.CHECKPOINT: r"torch/serialization\.py:save$|torch/distributed/checkpoint/|safetensors/",
    State.COMMUNICATION: r"torch/distributed/(distributed_c10d|c10d_logger)\.py:"
    r"|torch/distributed/pipelining/schedules\.py:_(wait_)?batch_p2p$"
    r"|torch/distributed/_functional_collectives\.py:.*wait"
    r"|:.*\b((Work|Future)\.wait|wait_tensor|_broadcast_coalesced|_rebuild_buckets)$"
    r"|:<built-in method (wait|_broadcast_coalesced|_rebuild_buckets) of (PyCapsule|pybind11)"
    r"|:(c10d::|gloo:|nccl:)",
    State.LOGGING: r"logging/|wandb/|tensorboard|torch/utils/tensorboard/|mlflow/|tqdm/"
    r"|:builtins\.print$",
    State.COMPILE: r"torch/_dynamo/convert_frame\.py:|torch/_inductor/compile_fx\.py:",
    State.IMPORT: r"<frozen importlib\._bootstrap>:_find_and_load$",
    State.WAKING: r"threading\.py:(.*\.)?notify$|:.*SimpleQueue\.put$"
    r"|multiprocessing/connection\.py:(.*\.)?_send$",
    State.WAITING: r"(threading|queue|selectors|subprocess)\.py:"
    r"(.*\.)?_*(wait|join|get|select|acquire)"
    r"|concurrent/futures/_base\.py:|multiprocessing/(connection|queues|pool|synchronize)\.py:"
    r"(.*\.)?_*(wait|get|recv|poll|accept|map(?!star))|:(.*\.)?(lock|RLock|SemLock)\.acquire$"
    r"|:.*SimpleQueue\.get$|:torch\..*Store\.(get|wait)$"
    r"|ipykernel/(heartbeat|parentpoller)\.py:|zmq/utils/garbage\.py:(.*\.)?run$"
    r"|ipykernel/iostream\.py:OutStream\._watch_pipe_fd$"
    r"|.*/launchers/subprocess_script\.py:_ChildProcessObserver\.run$",
}
# What runs a notebook's cells is never the program.
_NOTEBOOK = ("IPython/", "ipykernel/", "jupyter_client/", "tornado/", "traitlets/", "zmq/")
_SLEEPS = ("time.sleep", "<built-in function sleep>")
_NAMELESS = ("<lambda>", "<genexpr>")
_WRAPPERS = ("_call_impl", "wrapper", "__call__", "decorate_context")


def _first_match(patterns: dict[K, str], text: str, default: K) -> K:
    return next((key for key, pattern in patterns.items() if re.match(pattern, text)), default)


def text_of(function: Function) -> str:
    return f"{function.short_file}:{function.qualified_name}"


@functools.lru_cache(maxsize=1 << 16)  # Ranks have the same ones.
def class_of(function: Function) -> bytes:
    """A FunctionClass of csrc/reader/aggregate/aggregate.h."""
    stage, state = Stage.OTHER, State.GC if function.category == "gc" else State.RUNNING
    if function.is_library and not state:
        text = text_of(function)
        stage, state = _first_match(_STAGES, text, stage), _first_match(_STATES, text, state)
    if function.is_distprofs:
        kind = _SKIPPED_WITH_CALLEES if function.hides_callees else _SKIPPED
    elif function.qualified_name.endswith(_NAMELESS) or (stage or state):
        kind = _LIBRARY
    elif function.category == "user_annotation" or not function.is_library:
        kind = _OWN
    elif function.qualified_name in _SLEEPS:
        kind = _SLEEP
    elif function.short_file.startswith(_NOTEBOOK):
        kind = _LIBRARY
    else:
        kind = _INSTALLED if "-packages/" in function.file and not function.is_torchs else _LIBRARY
    return bytes((kind, stage, state, _PRECEDENCE.get(state, 0)))


classes_of = ByIdentity(class_of)


def is_programs(function: Function, caller: Function | None) -> bool:
    """Whether it takes the place of that one as the program's innermost function."""
    kind = class_of(function)[0]
    return kind == _OWN or (kind == _INSTALLED and not (caller and class_of(caller)[0] == _OWN))


def class_marking(function: Function, is_marked: bool) -> bytes:
    """For a second look, in which the marked functions alone count as the program's."""
    kind, stage, _, _ = class_of(function)
    return bytes((kind if kind >= _SKIPPED else _OWN if is_marked else _LIBRARY, stage, 0, 0))


def class_within(function: Function, is_outer: bool, takes_any: bool) -> bytes:
    """For a second look, in which libraries' functions count like the program's.

    Without `takes_any`, only those of installed packages do, and only in an outer function.
    """
    kind, stage, state, precedence = class_of(function)
    is_plumbing = stage or function.qualified_name.endswith((*_NAMELESS, *_WRAPPERS))
    if (kind == _OWN and (is_outer or takes_any)) or (
        kind in (_LIBRARY, _SLEEP) and takes_any and not is_plumbing
    ):
        kind = _INSTALLED
    return bytes((kind, stage, state, precedence))
