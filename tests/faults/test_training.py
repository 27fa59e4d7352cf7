"""Training gives the same numbers traced, also on a torch that lacks what distprof uses."""

import sys

import pytest

from support.ranks import finish, start_by_hand

pytestmark = pytest.mark.torch

TRAINING = """
    import contextlib, os, random, sys
    import numpy, torch, torch.distributed as dist
    from distprof import Tracer
    torch.set_num_threads(1)
    dist.init_process_group("gloo")

    class Samples(torch.utils.data.Dataset):
        def __len__(self): return 24
        def __getitem__(self, index): return torch.randn(16) + random.random() + numpy.random.rand()

    def train(tracer):
        torch.manual_seed(dist.get_rank()), random.seed(0), numpy.random.seed(0)
        layers = torch.nn.Linear(16, 32), torch.nn.Dropout(), torch.nn.Linear(32, 16)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
        optimizer, bits = torch.optim.Adam(model.parameters()), []
        with tracer:
            for batch in torch.utils.data.DataLoader(Samples(), 4, shuffle=True, num_workers=1):
                loss = (model(batch) - batch).square().mean()
                optimizer.zero_grad(), loss.backward(), optimizer.step()
                bits.append(loss.item().hex())
        weights = torch.nn.utils.parameters_to_vector(model.parameters())
        bits.append(weights.detach().numpy().tobytes().hex())
        print(*bits, random.random(), numpy.random.rand(), torch.rand(1).item(), flush=True)
"""


def run_ranks(workspace, source):
    program = workspace.write("train.py", TRAINING + source + "\n    dist.barrier(), os._exit(0)")
    outputs, errors = finish(*start_by_hand(workspace, sys.executable, program))
    return [output.splitlines() for output in outputs], errors


def test_losses_weights_and_random_numbers_are_the_same_bit_for_bit(workspace):
    source = """
    train(contextlib.nullcontext())
    train(Tracer("light.json", mode="light"))
    train(Tracer("window.json", steps="2:4", log_torch=True))
    train(Tracer(profile_memory=True, with_flops=True, log_func_args=True, log_func_retval=True))
    """
    outputs, _ = run_ranks(workspace, source)
    for untraced, *traced in outputs:
        assert traced == [untraced] * 3 and len(set(untraced.split())) == 10
    assert outputs[0][0] != outputs[1][0]
    counts = workspace.trace().counts
    assert counts["aten::addmm"] and counts["all_reduce"]


def test_torch_without_any_private_api_that_distprof_uses_still_trains(workspace):
    source = """
    # Hidden from distprof alone, since this torch needs them itself.
    class Hiding(type(sys)):
        def __getattribute__(self, name):
            path = f"{type(sys).__getattribute__(self, '__name__')}.{name}".replace("__", "")
            if "._" in path and sys._getframe(1).f_globals["__name__"].startswith("distprof"):
                raise AttributeError(name)
            return type(sys).__getattribute__(self, name)
    train(contextlib.nullcontext())
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "torch" and type(module) is type(sys):
            module.__class__ = Hiding
    train(Tracer(profile_memory=True, with_flops=True))
    """
    outputs, errors = run_ranks(workspace, source)
    assert all(untraced == traced for untraced, traced in outputs)
    assert "Traceback" not in errors and "calls are still traced" in errors
    trace = workspace.trace()
    assert trace.counts["Dropout.forward"] == 12 and trace.losses["torch_failures"]


@pytest.mark.parametrize(
    "showing",
    ["tables.lines_of(['a', ''], [[1, 'b']])", "progress.Progress(1, False)._show().stop()"],
)
def test_a_table_or_a_progress_bar_draws_none_of_the_programs_random_numbers(workspace, showing):
    source = f"""
        import random
        state = random.getstate()
        from distprof.export import progress
        from distprof.reporters import tables
        {showing}
        print(random.getstate() == state)
    """
    assert workspace.python(source).stdout.split()[-1] == "True"
