"""Arguments, results, asyncio tasks, printed lines and modules."""

import json
import re
import sys

import pytest


def instants(trace):
    return [(each["name"], each["args"]) for each in trace.with_phase("i")]


def test_own_functions_get_arguments_and_results_and_libraries_none(workspace):
    source = """
        import json
        def outer(a, b=2, *rest, key="k", **more):
            def inner(): return a
            return [inner(), json.dumps(b)]
        def counting(limit):
            yield from range(limit)
            return "done"
        def failing(x): raise ValueError
        outer(1, 3, 4, z=None)
        list(counting(1))
        try: failing((1,))
        except ValueError: pass
    """
    trace = workspace.traced(source, "--log-func-args", "--log-func-retval")
    arguments = {"a": "1", "b": "3", "key": "'k'", "rest": "(4,)", "more": "{'z': None}"}
    assert trace.only("outer").args == {"func_args": arguments, "return_value": "[1, '3']"}
    assert trace.only("outer.<locals>.inner").args == {"return_value": "1"}
    first, last = sorted(trace.named("counting"), key=lambda each: each.start_ns)
    assert (first.args, last.args) == ({"func_args": {"limit": "1"}}, {"return_value": "'done'"})
    assert trace.only("failing").args == {"func_args": {"x": "(1,)"}}
    assert trace.only("dumps").args == {}
    assert not trace.losses.keys() - {"folded_slices"}
    trace.check_in_perfetto()


def test_functions_are_chosen_by_name_wildcard_or_object_also_in_children(workspace):
    source = """
        import json, os
        from distprof import Tracer
        class Model:
            def forward(self, x): pass
            def backward(self, x): pass
        def load_one(x): pass
        def unload(x): pass
        with Tracer(log_funcs=[Model.forward, "load_*,json.dumps"]):
            Model().forward(1), Model().backward(2), unload(3), json.dumps(4)
            if not os.fork():
                load_one(5)
                os._exit(0)
            os.wait()
    """
    trace = workspace.self_traced(source)
    logged = {each.function for each in trace.slices if "func_args" in each.args}
    assert logged == {"Model.forward", "load_one", "dumps"}
    assert trace.only("Model.forward").args["func_args"] == {"self": "<Model>", "x": "1"}


def test_no_value_harms_the_program_or_makes_a_long_text(workspace):
    source = """
        import sys, weakref
        class Raises:
            def __repr__(self): raise RuntimeError
        class Exits:
            def __repr__(self): sys.exit(3)
        class Recurses:
            def __repr__(self): return repr(self)
        class Proxy:
            def __getattribute__(self, name): print("touched")
        class Nice:
            def __repr__(self): return 'nice "\\\\ \\x1b\\udc80'
        def take(value): return value
        def drop(value):
            alive = weakref.ref(value)
            del value
            print(alive())
        def dive(depth):
            try: return dive(depth + 1)
            except RecursionError: return depth
        loop = []
        loop.append(loop)
        for value in Raises(), Exits(), Recurses(), Proxy(), Nice(), loop, 10**5000:
            take(value)
        for value in "x" * 10**6, list(range(10**6)), {"k": bytes(10**6)}:
            take(value)
        drop(Nice())
        print(dive(0))
    """
    trace = workspace.traced(source, "--quiet", "--log-func-args", "--log-func-retval")
    plain = workspace.run(sys.executable, "program.py")
    assert (workspace.last.stdout, workspace.last.stderr) == (plain.stdout, "")
    texts = [each.args["return_value"] for each in trace.named("take")]
    assert texts[:4] == ["<Raises>", "<Exits>", "<Recurses>", "<Proxy>"]
    assert texts[4:7] == ['nice "\\ \x1b?', "[[[<list>]]]", "<int>"]
    assert [(len(text), text[-3:]) for text in texts[7:]] == [(200, "...")] * 3


def test_interrupt_during_a_repr_reaches_the_program(workspace):
    source = """
        import signal
        class Slow:
            def __repr__(self): signal.raise_signal(signal.SIGINT)
        def take(value): pass
        def give(): return Slow()
        def after(): pass
        for call in lambda: take(Slow()), give:
            try: call()
            except KeyboardInterrupt: print("interrupted")
            after()
    """
    trace = workspace.traced(source, "--log-func-args", "--log-func-retval")
    assert workspace.last.stdout == "interrupted\n" * 2
    assert [each.callers() for each in trace.named("after")] == [["<module>"]] * 2


def test_no_exception_of_a_signal_handler_is_swallowed(workspace):
    source = """
        import distprof, signal
        def expire(number, frame): raise TimeoutError
        def work(a, b): return print(end="")
        # Not inside the try: before 3.14, no handler covers a while loop's jump back.
        def until_interrupted():
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                work(1, [2]), distprof.instant("mark", a=1), distprof.counter("value", 1)
            for _ in range(10_000): work(1, 2)
            print("lost")
        signal.signal(signal.SIGALRM, expire)
        for _ in range(100):
            try: until_interrupted()
            except TimeoutError: pass
    """
    workspace.traced(source, "--log-func-args", "--log-func-retval", "--log-print")
    assert workspace.last.stdout == ""


def test_failed_repr_keeps_nothing_alive_and_odd_code_is_no_fault(workspace):
    source = """
        import gc, weakref
        gc.disable()
        class Half:
            def __init__(self, n): self.n = n
            def __repr__(self): return f"Half({self.n})"
        def step():
            local = set()
            Half(1)
            return weakref.ref(local)
        step.__code__ = step.__code__.replace(co_name="")
        print(step()())
        def dive():
            try: dive()
            except RecursionError: print("x")
        dive()
    """
    workspace.traced(source, "--quiet", "--log-func-args", "--log-print")
    plain = workspace.run(sys.executable, "program.py")
    assert (workspace.last.stdout.split()[:2], workspace.last.stderr) == (["None", "x"], "")
    assert workspace.last.stdout.count("\n") == plain.stdout.count("\n")


def test_inner_tracer_adds_details_to_its_block_alone(workspace):
    source = """
        from distprof import Tracer
        def work(x): pass
        def main():
            work(1)
            with Tracer("inner.json", log_func_args=True): work(2)
            work(3)
        main()
    """
    trace = workspace.traced(source)
    assert [each.args for each in trace.named("work")] == [{}, {"func_args": {"x": "2"}}, {}]
    assert not trace.only("main").is_unfinished


TASKS = """
    import asyncio, distprof
    def digest(): distprof.instant("parsed")
    async def wait(): await asyncio.sleep(60)
    async def stuck(): await wait()
    async def fetch():
        with distprof.span("whole"):
            await asyncio.sleep(0)
            with distprof.span("part"): digest()
    async def main():
        doomed = asyncio.create_task(stuck(), name="doomed")
        await asyncio.gather(*(asyncio.create_task(fetch(), name=name) for name in "ab"))
        doomed.cancel()
        await asyncio.wait([doomed])
    asyncio.run(main())
    digest()
"""


def test_each_task_has_a_track_with_its_calls_and_spans(workspace):
    trace = workspace.traced(TASKS, "--log-async")

    def tracks(function):
        return sorted(map(trace.thread_name, trace.named(function)))

    assert tracks("digest") == ["MainThread", "a fetch", "b fetch"]
    assert tracks("part") == ["a fetch", "b fetch"]
    assert tracks("fetch") == ["a fetch", "a fetch", "b fetch", "b fetch"]
    assert set(tracks("stuck") + tracks("wait")) >= {"doomed stuck"}
    assert "MainThread" not in tracks("stuck") + tracks("wait")
    assert set(tracks("Handle._run")) == {"MainThread"}
    assert len({each["tid"] for each in trace.with_phase("i")}) == 3
    trace.check_in_perfetto()
    filtered = workspace.exported("trace.distprof", "--include-files", "asyncio")
    assert sorted(map(filtered.thread_name, filtered.named("part"))) == ["a fetch", "b fetch"]


def test_tasks_beyond_a_thousand_stay_on_their_thread(workspace):
    source = """
        import asyncio
        async def job(): pass
        async def main(): await asyncio.gather(*(job() for _ in range(1100)))
        asyncio.run(main())
    """
    trace = workspace.traced(source, "--log-async", "--include-files", "program.py")
    assert len({each.tid for each in trace.named("job")}) == 1000
    assert trace.counts["job"] == 1100


def test_printed_lines_and_log_records_are_marked_once_and_still_written(workspace):
    source = """
        import io, logging.handlers, queue, sys
        from distprof import Tracer
        class Counted:
            calls = 0
            def __str__(self):
                Counted.calls += 1
                return "value"
        logging.basicConfig(level="INFO", handlers=[
            logging.StreamHandler(), logging.StreamHandler(io.StringIO())])
        with Tracer(log_print=bool(sys.argv[1:]), quiet=True):
            print("loss", Counted(), sep="=")
            print("two\\nlines", end="")
            print()
            print("10%\\r90%\\r100%", file=sys.stderr)
            print("elsewhere", file=io.StringIO())
            logging.getLogger("train").warning("bad %s", Counted())
            logging.debug("unseen")
            relay = logging.getLogger("relay")
            relay.propagate, waiting = False, queue.Queue()
            relay.addHandler(logging.handlers.QueueHandler(waiting))
            relay.info("one"), relay.info("two")
            listener = logging.handlers.QueueListener(waiting, logging.StreamHandler())
            listener.start(), listener.stop()
            print("unended", end="")
        print(Counted.calls, "write" in vars(sys.stdout))
    """
    plain = workspace.python(source)
    trace = workspace.self_traced(source, "log")
    assert (workspace.last.stdout, workspace.last.stderr) == (plain.stdout, plain.stderr)
    out = {"stream": "stdout"}
    marked = [each for each in instants(trace) if each[0] != "unended"]
    assert marked == [
        ("loss=value", out),
        ("two", out),
        ("lines", out),
        ("100%", {"stream": "stderr"}),
        ("bad value", {"logger": "train", "level": "WARNING"}),
        ("one", {"logger": "relay", "level": "INFO"}),
        ("two", {"logger": "relay", "level": "INFO"}),
    ]


TORCH = """
    import array, collections, dataclasses, gc, weakref
    import torch
    from torch import nn
    from distprof import Tracer

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, *rest, **more):
            print("read")
    @dataclasses.dataclass
    class Batch:
        x: object
    class Holder:
        def __init__(self, x): self.x = x
        def __repr__(self): return repr(self.x)
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 4)
            self.head = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
        def training_step(self, x):
            return nn.MSELoss()(self.head[:1](self.encoder(x)), x)
    class Lazy:
        def __init__(self, x): self.get = lambda: x
        def __repr__(self): return repr(self.get())
    def take(value): return value

    watched = torch.ones(2, 3).as_subclass(Watched)
    model, graphs = Model(), []
    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward
    def broken(x):
        y = x + 1
        print(end="")
        return model.head(y)
    compiled = torch.compile(broken, backend=backend)
    compiled(torch.ones(4))
    untraced, _ = len(graphs), torch._dynamo.reset()
    frames = torch._dynamo.utils.counters["frames"]
    untraced_frames = frames["total"]
    with Tracer("compiled.json", with_modules=True, log_func_args=True, log_print=True):
        compiled(torch.ones(4))
        assert frames["total"] == 2 * untraced_frames
        torch.compile(lambda x: torch._dynamo.graph_break() or x, backend=backend)(model)
    assert len(graphs) == 2 * untraced

    with Tracer(log_torch=True, log_funcs="take"):
        pair = collections.namedtuple("Pair", "x n")(watched, 1)
        for value in watched, {"x": [watched]}, Batch(watched), Holder(watched), pair, model:
            take(value)
        take(torch.empty(5, dtype=torch.int8, device="meta"))
        take(torch.ones(9).untyped_storage()), take(Lazy(watched))
        take(array.array("b", bytes(10**6)))
        torch.jit.trace(lambda x: take(x) + 1, torch.ones(2), check_trace=False)
        model.training_step(torch.ones(1, 2, 4))
        alive = weakref.ref(model)
        torch._dynamo.reset()
        del model, value, compiled, graphs
        gc.collect()
        assert alive() is None
"""


@pytest.mark.torch
def test_tensors_are_not_read_and_modules_are_named_by_their_path(workspace):
    trace = workspace.self_traced(TORCH)
    assert workspace.last.stdout == ""
    assert "distprof: warning" not in workspace.last.stderr
    assert "TracerWarning" not in workspace.last.stderr
    tensor = "Watched((2, 3), torch.float32, cpu)"
    texts = (each.args["func_args"]["value"] for each in trace.named("take"))
    assert [re.sub("<function.*>", "...", text) for text in texts] == [
        tensor,
        f"{{'x': [{tensor}]}}",
        f"Batch(x={tensor})",
        f"Holder(x={tensor})",
        f"Pair(x={tensor}, n=1)",
        "<Model>",
        "Tensor((5,), torch.int8, meta)",
        "<UntypedStorage>",
        "Lazy(get=...)",
        "<array>",
        "Tensor((2,), torch.float32, cpu)",
    ]
    attention = trace.only("encoder.layers.3.self_attn")
    assert (attention.category, attention.args) == ("module", {"class": "MultiheadAttention"})
    around = [each.name for each in attention.ancestors() if each.category == "module"]
    assert around == ["encoder.layers.3", "encoder"]
    assert [trace.counts[name] for name in ("head.0", "Sequential", "MSELoss")] == [1, 1, 1]
    trace.check_in_perfetto()

    without_torchs_calls = workspace.exported("trace.distprof", "--exclude-files", "torch")
    operators = without_torchs_calls.named("aten::linear")
    assert "head.0" in {each.parent.name for each in operators}
    for traced in ("trace.distprof", "trace.json"):
        report = json.loads(workspace.distprof("report", traced, "--json").stdout)
        names = {each["name"] for each in report["operators"] + report["functions"]}
        assert names & {"aten::linear", "encoder", "distprof.clock"} == {"aten::linear"}
