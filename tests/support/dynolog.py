"""A stand-in for dynolog, which Kineto polls for on-demand traces through a socket in a folder."""

import os
import socket
import struct
import threading

_HEADER = struct.Struct("N32s")  # The payload's size, and the kind of message.
_WANTS_ACTIVITIES = 2


def environment(folder):
    """Kineto's variables, for a process that is to find the stand-in and poll it every second."""
    (folder / "kineto.conf").write_text("ON_DEMAND_CONFIG_UPDATE_INTERVAL_SECS=1\n")
    # Relative, since the path of a socket must be short.
    return {"KINETO_USE_DAEMON": "1", "KINETO_IPC_SOCKET_DIR": ".", "KINETO_CONFIG": "kineto.conf"}


class Dynolog:
    """It runs in the traced process, before torch is imported."""

    def __init__(self):
        self._polled = threading.Event()
        self._request = None
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(os.path.join(os.environ["KINETO_IPC_SOCKET_DIR"], "dynolog"))
        threading.Thread(target=self._serve, daemon=True).start()

    def await_poll(self):
        self._polled.clear()
        assert self._polled.wait(30)

    def ask_for_trace(self, milliseconds):
        """It is written to dynolog_PID.json. Returns an event that is set once Kineto has it."""
        lines = (
            f"ACTIVITIES_LOG_FILE={os.path.abspath('dynolog.json')}",
            f"ACTIVITIES_DURATION_MSECS={milliseconds}",
            "ACTIVITIES_WARMUP_PERIOD_SECS=0",
        )
        self._request = "\n".join(lines).encode(), (taken := threading.Event())
        return taken

    def _serve(self):
        while True:
            message, sender = self._socket.recvfrom(4096)
            kind = _HEADER.unpack_from(message)[1]
            reply, taken = b"", None
            if kind.startswith(b"ctxt"):
                reply = struct.pack("i", 1)
            elif self._request and message[_HEADER.size] & _WANTS_ACTIVITIES:
                (reply, taken), self._request = self._request, None
            self._socket.sendto(_HEADER.pack(len(reply), kind) + reply, sender)
            if not kind.startswith(b"ctxt"):
                self._polled.set()
            if taken:
                taken.set()
