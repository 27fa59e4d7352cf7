"""distprof view. The browser is always a stand-in, and nothing leaves loopback."""

import contextlib
import gzip
import http.client
import json
import os
import re
import signal
import socket
import struct
import urllib.parse

import pytest

from support import perfetto
from support.workspace import DISTPROF, wait_until

PERFETTO = "https://ui.perfetto.dev"
TORCH_TRACE = '{"traceEvents": [{"ph": "X", "name": "a"b", "pid": 1, "tid": 1, "ts": 1, "dur": 2}]}'


@pytest.fixture(autouse=True)
def _no_real_browser(workspace, monkeypatch):
    for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY", "SSH_CONNECTION"):
        monkeypatch.delenv(name, raising=False)
    (workspace / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(workspace / "tmp"))


def stand_in(workspace, name):
    """Returns the file in which it notes its arguments."""
    workspace.write(f"bin/{name}", f'#!/bin/sh\necho "$@" >{workspace / name}.opened\n')
    (workspace / f"bin/{name}").chmod(0o755)
    return workspace / f"{name}.opened"


def opened_url(note):
    wait_until(lambda: note.exists() and note.read_text().endswith("\n"))
    return note.read_text().strip()


class Viewer:
    def __init__(self, workspace, *arguments, env=None):
        environment = {"PATH": str(workspace / "bin")} | (env or {})
        self.process = workspace.start(*DISTPROF, "view", *arguments, env=environment)
        self.said = ""
        while "ssh -N" not in self.said:
            line = self.process.stderr.readline()
            assert line, self.said
            self.said += line
        self.page_url = re.search(r"http://127\.0\.0\.1:\d+/\w+/", self.said)[0]
        self.port = urllib.parse.urlsplit(self.page_url).port
        self.page = urllib.parse.urlsplit(self.page_url).path

    def ask(self, path, method="GET", **headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return response.status, response.headers, response.read()

    def trace(self):
        """As the page fetches it."""
        name = re.search(r'fetch\("(.+?)"\)', self.ask(self.page)[2].decode())[1]
        status, _, content = self.ask(self.page + name)
        assert status == 200
        return content

    def end(self, number=signal.SIGINT):
        self.process.send_signal(number)
        rest = self.process.stderr.read()
        assert self.process.wait() == 0, rest
        return rest


def test_serves_that_trace_to_perfetto_and_nothing_else(workspace):
    workspace.distprof("-o", "trace.json", "-c", "print()")
    viewer = Viewer(workspace, "trace.json", "--port", "0", env={"SSH_CONNECTION": "a 1 b 2222"})
    assert f"ssh -N -L {viewer.port}:127.0.0.1:{viewer.port} -p 2222 " in viewer.said
    path = viewer.page + "trace.json"

    status, headers, content = viewer.ask(path, Origin=PERFETTO)
    assert (status, content) == (200, (workspace / "trace.json").read_bytes())
    assert headers["Access-Control-Allow-Origin"] == PERFETTO
    assert viewer.ask(path, Host="localhost:1234")[2] == content, "through a tunnel"
    headers = viewer.ask(path, "OPTIONS", Origin=PERFETTO)[1]
    assert headers["Access-Control-Allow-Private-Network"] == "true"

    refused = [
        viewer.ask("/"),
        viewer.ask("/trace.json"),
        viewer.ask(viewer.page + "trace.distprof/recording.json"),
        viewer.ask(viewer.page + "../trace.json"),
        viewer.ask("/status", "POST", Origin=PERFETTO),
        viewer.ask(path, "DELETE"),
        viewer.ask(path, Host=f"other.example:{viewer.port}"),
        viewer.ask(viewer.page, Host="127.0.0.1.example"),
        viewer.ask(path, Origin=PERFETTO + ".example"),
        viewer.ask(path, "OPTIONS", Origin="null"),
    ]
    answers = {(status, h["Access-Control-Allow-Origin"], body) for status, h, body in refused}
    assert answers == {(404, None, b"")}
    with open("/proc/net/tcp") as sockets:
        assert f" 0100007F:{viewer.port:04X} 00000000:0000 0A " in sockets.read()
    assert "no browser" in viewer.end()


def test_a_killed_recording_is_exported_and_leaves_no_file(workspace):
    source = """
        import os, distprof
        distprof.Tracer().start()
        def die(): os.kill(os.getpid(), 9)
        die()
    """
    workspace.python(source, status=-9)
    note = stand_in(workspace, "browser")
    viewer = Viewer(workspace, "--port", "0", env={"BROWSER": "browser"})
    assert opened_url(note) == viewer.page_url
    assert os.listdir(workspace / "tmp") == []

    (workspace / "served").write_bytes(viewer.trace())
    query = "SELECT extract_arg(arg_set_id, 'debug.unfinished') AS open FROM slice WHERE name GLOB"
    assert perfetto.query(workspace / "served", query + " 'die *'") == [[{"open": 1}]]
    assert viewer.end(signal.SIGTERM) == ""


def test_own_traces_are_served_as_they_are_and_others_are_repaired(workspace):
    workspace.write("torch/rank0.json", TORCH_TRACE)
    names = ["a.pftrace", '<b> "c".json.gz']
    for name in names:
        workspace.distprof("export", "torch", "-o", name)
    (workspace / "cut.json").write_bytes(gzip.decompress((workspace / names[1]).read_bytes())[:-9])
    (workspace / "cut.json.gz").write_bytes((workspace / names[1]).read_bytes()[:-12])
    (workspace / "half.pftrace").write_bytes((workspace / names[0]).read_bytes() + b"\n\x80")
    names += ["torch", "cut.json", "cut.json.gz", "half.pftrace"]
    viewers = [Viewer(workspace, name, "--port=0") for name in names]

    traces = [viewer.trace() for viewer in viewers]
    assert traces[:2] == [(workspace / name).read_bytes() for name in names[:2]]
    assert b"<b>" not in viewers[1].ask(viewers[1].page)[2]
    assert traces[2] == traces[0]
    assert all("serving cut.pftrace" in viewer.said for viewer in viewers[3:5])
    assert "warning" not in viewers[0].said and "is cut short" in viewers[5].said


def test_perfettos_port_is_preferred_and_may_be_taken(workspace):
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", 9001))
        except OSError:
            pytest.skip("something else is using port 9001")
    (workspace / "a.pftrace").write_bytes(b"\n\0")
    note = stand_in(workspace, "xdg-open")
    first = Viewer(workspace, "a.pftrace", env={"DISPLAY": ":99"})
    assert first.port == 9001
    assert opened_url(note) == f"{PERFETTO}/#!/?url={first.page_url}a.pftrace"

    second = Viewer(workspace, "a.pftrace")
    assert second.port != 9001 and "?url=" not in second.said
    assert second.trace() == b"\n\0"
    result = workspace.distprof("view", "a.pftrace", "--port", "9001", status=1)
    assert "already in use" in result.stderr and "--port 0" in result.stderr


@pytest.mark.parametrize(
    ("flags", "variables"),
    [
        ([], {"TERM": "xterm"}),
        ([], {"BROWSER": "lynx"}),
        ([], {"DISPLAY": ":99", "SSH_CONNECTION": "a 1 b 22"}),
        (["--no-browser"], {"BROWSER": "xdg-open"}),
    ],
)
def test_no_browser_is_started(workspace, flags, variables):
    notes = [stand_in(workspace, name) for name in ("lynx", "xdg-open")]
    (workspace / "a.pftrace").write_bytes(b"\n\0")
    viewer = Viewer(workspace, "a.pftrace", "--port=0", *flags, env=variables)
    assert viewer.trace() == b"\n\0"
    pid = viewer.process.pid
    with open(f"/proc/{pid}/task/{pid}/children") as children:
        assert children.read() == ""
    assert ("no browser" in viewer.end()) == (not flags)
    assert not any(note.exists() for note in notes)


def test_a_browser_that_leaves_or_stalls_harms_nothing(workspace):
    content = b"\n\x80\x80\x80\x0a" + os.urandom(20 << 20)  # One packet.
    (workspace / "a.pftrace").write_bytes(content)
    viewer = Viewer(workspace, "a.pftrace", "--port=0", "--no-browser")
    leaving, stalled = (socket.create_connection(("127.0.0.1", viewer.port)) for _ in range(2))
    with stalled:
        for client in (leaving, stalled):
            client.sendall(
                f"GET {viewer.page}a.pftrace HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
            )
            assert client.recv(12) == b"HTTP/1.0 200"
        leaving.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        leaving.close()
        (workspace / "a.pftrace").unlink()
        assert viewer.trace() == content
        assert viewer.end() == ""


@pytest.mark.parametrize(
    ("arguments", "status", "phrase"),
    [
        ([], 1, "Cannot read trace.distprof"),
        (["wrong.pftrace"], 1, "not in Perfetto's format"),
        (["wrong.pftrace", "empty.json"], 1, "only for viewing, one file at a time"),
        (["empty.json"], 1, "holds no events"),
        (["--port", "70000"], 2, "from 0 to 65535"),
    ],
)
def test_bad_input(workspace, arguments, status, phrase):
    workspace.write("wrong.pftrace", TORCH_TRACE)
    workspace.write("empty.json", json.dumps({"traceEvents": []}))
    result = workspace.distprof("view", "--port=0", *arguments, status=status)
    assert phrase in result.stderr and "Traceback" not in result.stderr
    assert os.listdir(workspace / "tmp") == []
