"""What a function's name says about its part in a request."""

from __future__ import annotations

import re

from distprof.analysis.profile.classify import State, class_of
from distprof.model import Function
from distprof.model.json_steps import is_engine_step, is_step

# The ranges that torch and distprof open themselves.
_EVALUATION = re.compile(r"(?i)validat|eval")
_LIBRARY_RANGES = re.compile(
    r"Optimizer\.|enumerate\(DataLoader\)|DistributedDataParallel\.|DataParallel\.|FSDP::"
    r"|FullyShardedDataParallel\.|(nccl|gloo|c10d):|## Call Compiled|Torch-Compiled Region"
    r"|CompiledF|TorchDynamo |.*\(dynamo_timed\)$|distprof\."
)
_RANGES_IN_A_CALL = {
    "record_function.__enter__": 1,
    # Each of these opens one that is torch's.
    "Optimizer.profile_hook_step.<locals>.wrapper": -1,
    "Optimizer.zero_grad": -1,
    "_BaseDataLoaderIter.__next__": -1,
    "DistributedDataParallel.forward": -1,
}
_RECEIVES = re.compile(
    r"(.*\.|<built-in (method|function) )?"
    r"_?(recv\w*|accept|readline|readinto|select|e?poll|input)( of .*|>)?"
)
_SLEEPS = re.compile(r"time\.sleep|<built-in function sleep>")
_NAMED_FOR_WAITING = re.compile(
    r"(?:^|[._ ])(a?wait|idle|poll|listen|accept|recv|receive|arrivals?"
    r"|(next|get|read|take)_(request|job|task|message|command))(?:$|[_ ])"
)


def is_programs_range(name: str) -> bool:
    return not (is_step(name) or is_engine_step(name) or _LIBRARY_RANGES.match(name))


def own_ranges_in(function: Function) -> int:
    """Summed over all calls, it is about the number of the program's own ranges."""
    return _RANGES_IN_A_CALL.get(function.qualified_name, 0)


def is_programs(function: Function) -> bool:
    if function.category == "user_annotation":
        return is_programs_range(function.qualified_name)
    return function.is_own and not function.qualified_name.endswith(">")  # As <lambda> does.


def runs_model(function: Function) -> bool:
    return function.qualified_name.endswith("_wrapped_call_impl") and function.is_torchs


def sleeps(function: Function) -> bool:
    return bool(_SLEEPS.fullmatch(function.qualified_name))


def blocks(function: Function) -> bool:
    """Whether it is a library's, and lasts until something else happens."""
    if is_programs(function):
        return False
    return class_of(function)[2] >= State.WAITING or bool(
        _RECEIVES.fullmatch(function.qualified_name)
    )


def is_named_for_waiting(name: str) -> bool:
    """Nothing else tells a sleep until the next request from a sleep that stands for work."""
    return bool(_NAMED_FOR_WAITING.search(name.rpartition(".")[2].lower()))


def evaluates(function: Function) -> bool:
    return bool(_EVALUATION.search(function.qualified_name))
