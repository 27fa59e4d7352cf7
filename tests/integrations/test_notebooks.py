"""The magics, in a real kernel and in the terminal's IPython."""

import contextlib
import json
import os
import re
import sys
import tempfile
import textwrap
from html.parser import HTMLParser

import pytest

from support.browser import Browser, find_browser
from support.workspace import Workspace

jupyter_client = pytest.importorskip("jupyter_client")
pytest.importorskip("ipykernel")

pytestmark = [pytest.mark.frameworks, pytest.mark.xdist_group("notebooks")]


class Markup(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes = [], {}
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes[tag] = dict(attributes)


class Outputs:
    def __init__(self):
        self.values, self.displays, self.errors = [], [], []
        self.stdout = self.stderr = self.status = ""

    def add(self, kind, content):
        if kind == "execute_result":
            self.values.append(content["data"]["text/plain"])
        elif kind == "display_data":
            self.displays.append(content["data"])
        elif kind == "error":
            self.errors.append(re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"])))
        elif kind == "stream":
            setattr(self, content["name"], getattr(self, content["name"]) + content["text"])

    @property
    def markup(self):
        (display,) = self.displays
        return Markup(display["text/html"])


class Notebook(Workspace):
    def __init__(self, path, manager, client):
        super().__init__(path)
        self._manager, self._client = manager, client

    def execute(self, cell, interrupts=False):
        """If it interrupts, it does so once the cell has printed."""
        outputs = Outputs()

        def hear(message):
            outputs.add(message["msg_type"], message["content"])
            if interrupts and message["content"].get("name") == "stdout":
                self._manager.interrupt_kernel()

        source = textwrap.dedent(cell).lstrip("\n")
        reply = self._client.execute_interactive(
            source, output_hook=hear, timeout=120, stop_on_error=False
        )
        outputs.status = reply["content"]["status"]
        return outputs

    def is_traced(self):
        return self.execute("'DISTPROF_RECORDING' in os.environ").values != ["False"]


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    path = tmp_path_factory.mktemp("notebook")
    unwanted = "DISTPROF_", "PYTEST_"  # Under pytest, ipykernel does not start all its threads.
    env = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    with tempfile.TemporaryDirectory() as sockets:  # Their paths must be short.
        # With no folders to look in, it finds only this interpreter's kernel.
        specs = jupyter_client.kernelspec.KernelSpecManager(kernel_dirs=[])
        manager = jupyter_client.KernelManager(
            kernel_spec_manager=specs,
            transport="ipc",
            ip=f"{sockets}/kernel",
            connection_file=f"{sockets}/kernel.json",
        )
        manager.start_kernel(cwd=path, env=env | {"IPYTHONDIR": str(path / "ipython")})
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(120)
            notebook = Notebook(path, manager, client)
            source = (
                "%load_ext distprof\nimport asyncio, os, time\ndef work(n): return sum(range(n))"
            )
            assert notebook.execute(source).status == "ok"
            yield notebook
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


def test_a_cell_runs_as_usual_and_shows_its_report(notebook):
    outputs = notebook.execute("""
        %%distprof
        total = work(5)
        print("printed")
        here = %pwd
        total + 1
    """)
    assert (outputs.values, outputs.stdout, outputs.stderr) == (["11"], "printed\n", "")
    assert notebook.execute("total, _").values == ["(10, 11)"]
    assert len(outputs.displays) == 1
    trace = notebook.trace()
    assert "<module>" in trace.only("work").callers()
    assert [each for each in trace.slices if re.search("distprof/|ast_parse", each.name)] == []
    assert not notebook.is_traced()


def test_the_report_is_about_the_cell_and_not_the_kernel(notebook):
    outputs = notebook.execute("%%distprof\nwork(1_000_000)")
    text = outputs.displays[0]["text/plain"]
    assert "work (" in text.partition("The program's functions")[2]
    assert "work (" in outputs.markup.attributes["iframe"]["srcdoc"]
    functions = json.loads(notebook.distprof("report", "--json").stdout)["functions"]
    loops = [each for each in functions if re.search(r"Poller|_watch_pipe|^device", each["name"])]
    assert loops and all(each["idle_seconds"] == each["self_seconds"] for each in loops)


def test_a_semicolon_hides_the_value_and_quiet_hides_the_report(notebook):
    outputs = notebook.execute("%%distprof --quiet -o quiet.json\nwork(5);  # No value.")
    assert (outputs.status, outputs.values, outputs.displays) == ("ok", [], [])
    assert notebook.trace("quiet.json").counts["work"] == 1


def test_every_value_is_shown_if_ipython_is_set_to(notebook):
    notebook.execute("%config InteractiveShell.ast_node_interactivity = 'all'")
    outputs = notebook.execute("%%distprof --quiet\nwork(3)\nwork(4)")
    notebook.execute("%config InteractiveShell.ast_node_interactivity = 'last_expr'")
    assert outputs.values == ["3", "6"]


def test_the_link_is_relative_to_the_notebook_wherever_the_kernel_has_moved(notebook):
    notebook.execute("os.mkdir('a b'); os.chdir('a b'); number = 7")
    outputs = notebook.execute("%%distprof -o 'run#{number}.pftrace'\nwork(5)")
    notebook.execute("os.chdir('..')")
    link = {"href": "a%20b/run%237.pftrace", "download": "run#7.pftrace"}
    assert outputs.markup.attributes["a"] == link
    assert (notebook / "a b/run#7.pftrace").exists()
    assert not re.search(r"127\.0\.0\.1|localhost", outputs.displays[0]["text/html"])


def test_the_report_is_isolated_and_names_stay_text(notebook):
    outputs = notebook.execute("""
        %%distprof -o '"><img src=x>.json'
        name = '"></iframe></script><img src=x>'
        code = work.__code__.replace(co_name=name, co_qualname=name)
        type(work)(code, globals())(100_000)
    """)
    assert outputs.markup.tags == ["p", "a", "button", "span", "code", "iframe"]
    frame = outputs.markup.attributes["iframe"]
    assert frame["sandbox"] == "allow-scripts"
    assert "img" not in Markup(frame["srcdoc"]).tags
    content = json.loads(re.search(r'id="content">(.*?)</script>', frame["srcdoc"])[1])
    assert "</iframe></script><img src=x>" in str(content)


# Stand-ins for Jupyter's files and Perfetto's tab, since the browser reaches no network.
_STAND_INS = """
const ui = document.body.appendChild(document.createElement("iframe")).contentWindow;
window.fetch = async (url) => ((window.fetched = url), new Response(new ArrayBuffer(window.size)));
window.open = () => ui;
window.click = (size) => new Promise((resolve) => {
  window.size = size;
  ui.close = () => setTimeout(() => resolve(document.querySelector("span").textContent));
  ui.postMessage = (message, origin) => message === "PING"
    ? dispatchEvent(new MessageEvent("message", {data: "PONG", source: ui}))
    : resolve([origin, message.perfetto.title, message.perfetto.buffer.byteLength]);
  document.querySelector("button").click();
});
"""


@pytest.mark.browser
@pytest.mark.skipif(not find_browser(), reason="no browser; scripts/get-browser fetches one")
def test_the_button_hands_perfetto_this_cells_trace_and_no_later_one(notebook, workspace):
    (display,) = notebook.execute("%%distprof\nwork(5)").displays
    # What a browser may guess for a saved notebook. The report in the frame must not mind.
    (notebook / "page.html").write_text('<meta charset="windows-1252">' + display["text/html"])
    size = (notebook / "trace.json").stat().st_size
    with contextlib.closing(Browser(workspace)) as browser:
        browser.open(notebook / "page.html")
        browser.evaluate(_STAND_INS)
        assert browser.evaluate(f"click({size})") == ["https://ui.perfetto.dev", "trace.json", size]
        assert browser.evaluate("fetched") == (notebook / "trace.json").as_uri()
        assert "a later run has replaced it" in browser.evaluate(f"click({size + 1})")
        assert browser.problems() == []


def test_an_exception_fails_the_cell_at_its_own_line_after_the_report(notebook):
    outputs = notebook.execute("%%distprof\n\nwork(5)\n1 / 0\nwork(6)")
    (error,) = outputs.errors
    assert outputs.status == "error"
    assert re.search(r"-> 4 1 / 0\n.*ZeroDivisionError", error, re.DOTALL)
    assert "integrations" not in error
    assert len(outputs.displays) == notebook.trace().counts["work"] == 1


def test_top_level_await(notebook):
    outputs = notebook.execute("""
        %%distprof
        early = await asyncio.sleep(0.01, work(3))
        await asyncio.sleep(0.01, early + work(4))
    """)
    assert (outputs.values, len(outputs.displays)) == (["9"], 1)
    assert notebook.trace().counts["work"] == 2


@pytest.mark.parametrize(
    ("wait", "error"),
    [("time.sleep(0.05)", "KeyboardInterrupt"), ("await asyncio.sleep(0.05)", "CancelledError")],
)
def test_an_interrupt_ends_the_cell_and_keeps_its_trace(notebook, wait, error):
    cell = f"%%distprof\nwork(3)\nprint(end='waiting', flush=True)\nwhile True: {wait}"
    outputs = notebook.execute(cell, interrupts=True)
    assert error in outputs.errors[0]
    assert len(outputs.displays) == notebook.trace().counts["work"] == 1
    assert not notebook.is_traced()


def test_the_line_magic_takes_flags_and_sees_local_names(notebook):
    outputs = notebook.execute("""
        def measure(n):
            value = %distprof --ignore-c-function -o "a line.json" {"a  b": work(n)}
            return value
        measure(4)
    """)
    assert outputs.values == ["{'a  b': 6}"]
    trace = notebook.trace("a line.json")
    assert (trace.counts["work"], trace.counts["builtins.sum"]) == (1, 0)


def test_a_cell_in_an_outer_trace_reports_on_itself_alone(notebook):
    notebook.execute("""
        from distprof import Tracer
        def earlier(): time.sleep(0.01)
        outer = Tracer("outer.json")
        outer.start()
        earlier()
    """)
    (display,) = notebook.execute("%%distprof\nwork(100_000)").displays
    notebook.execute("outer.stop(); outer.save()")
    assert "work (" in display["text/plain"] and "earlier (" not in display["text/plain"]
    assert {"work", "earlier"} <= notebook.trace("outer.json").counts.keys()


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%distprof --nonsense\nran = True", "unrecognized arguments: --nonsense"),
        ("%%distprof --steps 3:1\nran = True", "--steps is '3:1', but it must be"),
        ("%%distprof -o 'open\nran = True", "No closing quotation"),
        ("%%distprof -o /dev/null/trace.json\nran = True", "Choose another output file"),
        ("%distprof --quiet", "needs a statement"),
        ("%%distprof\nran = True\n)(", "SyntaxError"),
    ],
)
def test_bad_input_is_refused_before_the_cell_runs(notebook, cell, message):
    outputs = notebook.execute(cell)
    assert (outputs.status, outputs.displays) == ("error", [])
    assert message in outputs.stderr + "".join(outputs.errors)
    assert notebook.execute("'ran' in globals()").values == ["False"]


def test_help_lists_the_flags(notebook):
    outputs = notebook.execute("%distprof --help")
    assert outputs.status == "ok"
    assert "%%distprof [options]" in outputs.stdout and "--log-torch" in outputs.stdout


def test_the_terminal_shows_plain_text(workspace):
    cell = "%%distprof\nimport asyncio\ndef work(): return 42\nawait asyncio.sleep(0, work())"
    command = sys.executable, "-m", "IPython", "--ext=distprof", "--colors=nocolor", "-c", cell
    result = workspace.run(*command, env={"IPYTHONDIR": str(workspace / "ipython")})
    assert "Functions by self time" in result.stdout and "<iframe" not in result.stdout
    assert re.search(r"distprof view trace.json\n.*42\n$", result.stdout, re.DOTALL)
    assert workspace.trace().counts["work"] == 1
