"""A headless Chromium, driven through its DevTools pipe. It can reach no network."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

# As in scripts/get-browser. The full browser probes for a route to the internet, despite the flags.
_UNPACKED = Path(__file__).parents[2] / ".envs/browser/bin/chromium-headless-shell"
_NAMES = (_UNPACKED, "chromium-headless-shell", "chrome-headless-shell")
_FLAGS = (
    *("--headless", "--remote-debugging-pipe", "--no-first-run", "--disable-gpu"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"),
    "--disable-dev-shm-usage",
    "--no-sandbox",  # The sandbox does not start as root, nor in most containers.
)
# Chromium reads descriptor 3 and writes 4, which subprocess cannot arrange.
_LAUNCH = """
import os, sys
os.dup2(int(sys.argv[1]), 3), os.dup2(int(sys.argv[2]), 4)
os.execv(sys.argv[3], sys.argv[3:])
"""
_KEY_CODES = {"Enter": 13, "Escape": 27, "Tab": 9}


def find_browser():
    return next(filter(None, map(shutil.which, _NAMES)), None)


def _above_four(descriptor):
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 5)
    os.close(descriptor)
    return moved


class Browser:
    """It has one tab, and ends with the workspace's processes."""

    def __init__(self, workspace):
        (their_input, self._commands), (self._answers, their_output) = os.pipe(), os.pipe()
        theirs = _above_four(their_input), _above_four(their_output)
        flags = [*_FLAGS, f"--user-data-dir={workspace / 'profile'}"]
        self._log = workspace / "browser.log"
        with self._log.open("w") as log:
            command = sys.executable, "-c", _LAUNCH, *theirs, find_browser(), *flags, "about:blank"
            workspace.start(*command, pass_fds=theirs, stdout=log, stderr=subprocess.STDOUT)
        for descriptor in theirs:
            os.close(descriptor)
        self._unread, self._events, self._last_id, self._session = b"", [], 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def close(self):
        os.close(self._commands)
        os.close(self._answers)

    def call(self, method, **parameters):
        self._last_id += 1
        command = {"id": self._last_id, "method": method, "params": parameters} | self._session
        os.write(self._commands, json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != self._last_id:
            pass
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            data = os.read(self._answers, 1 << 20)
            assert data, f"The browser ended:\n{self._log.read_text()}"
            self._unread += data
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self._events.append(message)
        return message

    def _events_named(self, *methods):
        return [event["params"] for event in self._events if event["method"] in methods]

    def resize(self, width, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def open(self, path, width=1280, height=900, scheme="light"):
        self.resize(width, height)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)
        self._events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self._events_named("Page.loadEventFired"):
            self._receive()

    def go(self, entries):
        """Back or forward in its history. It fails if that leaves the page."""
        arrived = "addEventListener('popstate', () => setTimeout(resolve), {once: true})"
        self.evaluate(f"new Promise((resolve) => {{ {arrived}; history.go({entries}) }})")

    def focused(self):
        return self.evaluate(
            "document.activeElement.ariaLabel ?? document.activeElement.textContent"
        )

    def problems(self):
        """Script errors, refusals by the page's policy, and dialogs, since it was opened."""
        self.evaluate("0")
        logged = [e for e in self._events_named("Log.entryAdded") if e["entry"]["level"] == "error"]
        return logged + self._events_named(
            "Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Page.javascriptDialogOpening"
        )

    def requests(self):
        return [each["request"]["url"] for each in self._events_named("Network.requestWillBeSent")]

    def evaluate(self, expression):
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression):
        """The expression's value for each element `e`."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{elements}.map((e) => {expression})")

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def _on(self, selector, text, statements):
        """With `e` as the first element whose text starts so."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        found = f"{elements}.find((e) => e.textContent.startsWith({json.dumps(text)}))"
        return self.evaluate(f"((e) => {{ {statements} }})({found})")

    def hover(self, selector, text=""):
        x, y = self._on(
            selector,
            text,
            "e.scrollIntoView({block: 'nearest'}); const box = e.getBoundingClientRect();"
            "return [box.x + box.width / 2, box.y + box.height / 2]",
        )
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)
        return {"x": x, "y": y}

    def click(self, selector, text=""):
        place = self.hover(selector, text)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def choose(self, selector, label):
        self._on(
            f"{selector} option",
            label,
            "e.selected = true; e.parentNode.dispatchEvent(new Event('change'))",
        )

    def type(self, selector, text):
        self._on(selector, "", "e.focus(); e.select()")
        self.call("Input.insertText", text=text)

    def press(self, *keys):
        for key in keys:
            code = _KEY_CODES.get(key, 0)
            event = {"key": key, "windowsVirtualKeyCode": code, "text": "\r" * (key == "Enter")}
            for kind in ("keyDown", "keyUp"):
                self.call("Input.dispatchKeyEvent", type=kind, **event)
