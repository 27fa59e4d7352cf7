"""Programs in which a few requests or steps are slow, and healthy ones that look alike.

`tail_faults.py CASE`. Of 100 requests, three spend 150 ms in reload_vocab. With `healthy` after the
case, none does.
"""

import asyncio
import contextlib
import functools
import http.client
import http.server
import multiprocessing
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import distprof

COUNT, SLOW_SECONDS = 100, 0.15
SLOW = () if "healthy" in sys.argv else (27, 57, 87)
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def reload_vocab():
    time.sleep(SLOW_SECONDS)


def preprocess(number):
    if number in SLOW:
        reload_vocab()


def predict():
    time.sleep(0.003)


def handle(number):
    preprocess(number)
    predict()


def marked():
    return distprof.span("request") if "span" in sys.argv else contextlib.nullcontext()


def small_model():
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(4)))
    return torch, model, torch.randn(128, 256)


@case
def loop():
    for number in range(COUNT):
        with marked():
            handle(number)
        if "step" in sys.argv:
            distprof.step()


@case
def pool():
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(handle, range(COUNT)))


@case
def processes():
    with multiprocessing.get_context("fork").Pool(1) as workers:
        workers.map(handle, range(COUNT), 1)
        workers.close()
        workers.join()


@case
def server():
    """A thread for each request."""
    torch, model, batch = small_model()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with marked(), torch.no_grad():
                preprocess(int(self.path[1:]))
                model(batch)
            if "step" in sys.argv:
                distprof.step()
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        asking = threading.Thread(target=_ask, args=(listener,))
        asking.start()
        listener.serve_forever(0.01)
        asking.join()


def _ask(listener):
    for number in range(COUNT):
        time.sleep(0.3 * (number in (40, 70)))  # Nobody asks for a while.
        connection = http.client.HTTPConnection(*listener.server_address)
        connection.request("GET", f"/{number}")
        connection.getresponse().read()
        connection.close()
    listener.shutdown()


def _serve_in_tasks(handler):
    async def client(first):
        for number in range(first, COUNT, 4):
            await asyncio.create_task(handler(number))

    async def clients():
        await asyncio.gather(*map(client, range(4)))

    asyncio.run(clients())


@case
def blocked_event_loop():
    async def respond(number):
        with marked():
            await asyncio.sleep(0.002)
            preprocess(number)
            predict()
            await asyncio.sleep(0.002)

    _serve_in_tasks(respond)


@case
def awaited():
    async def reload_vocab():
        await asyncio.sleep(SLOW_SECONDS)

    async def respond(number):
        with distprof.span("request"):
            if number in SLOW:
                await reload_vocab()
            await asyncio.sleep(0.005)

    _serve_in_tasks(respond)


@case
def batches():
    torch, model, batch = small_model()
    with torch.no_grad():
        for number in range(COUNT):
            if number in SLOW:
                reload_vocab()
            model(batch)


@case
def training():
    """Two steps of 200 are slow, which is too little for a stall."""
    torch, model, batch = small_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for number in range(200):
        preprocess(number if number < 60 else 0)
        time.sleep(0.015)
        model(batch).sum().backward()
        optimizer.step()


@case
def ranges():
    """With `profile`, it writes torch's own trace, which has no Python calls."""
    torch, model, batch = small_model()
    profiler = torch.profiler.profile() if "profile" in sys.argv else contextlib.nullcontext()
    with profiler, torch.no_grad():
        for number in range(COUNT):
            with torch.profiler.record_function("request"):
                if number in SLOW:
                    with torch.profiler.record_function("reload_vocab"):
                        reload_vocab()
                model(batch)
    if "profile" in sys.argv:
        profiler.export_chrome_trace("torch.json")


@case
def inline():
    """The slow ones call no function of the program's that the others do not."""

    def look_up(number):
        if number in SLOW:
            time.sleep(SLOW_SECONDS)

    def respond(number):
        look_up(number)
        predict()

    for number in range(COUNT):
        respond(number)


@case
def slow_store():
    """All make the same calls."""

    def fetch(number):
        time.sleep(SLOW_SECONDS * (number in SLOW))

    def respond(number):
        fetch(number)
        time.sleep(0.01)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(respond, range(COUNT)))


@case
def long_answers():
    for number in range(COUNT):
        with distprof.span("request"):
            for _ in range(50 if number in SLOW else 2):
                predict()


# None of the rest has a tail.


@case
def warm_up():
    """Each thread loads its own copy, and a cache fills."""
    own, cached = threading.local(), functools.cache(lambda key: reload_vocab())

    def respond(number):
        if not hasattr(own, "vocab"):
            own.vocab = reload_vocab()
        cached(min(number, 6))
        predict()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(respond, range(COUNT)))


@case
def waiting():
    """Handlers that wait for their next request: on a queue, on a socket, and by polling."""
    requests, (ours, theirs), inbox = queue.Queue(), socket.socketpair(), []

    def from_queue():
        requests.get()
        predict()

    def fetch():
        return ours.recv(1)

    def from_socket():
        fetch()
        predict()

    def from_inbox():
        while not inbox:
            time.sleep(0.005)
        inbox.pop()
        predict()

    def serve(handler):
        for _ in range(COUNT):
            handler()

    handlers = from_queue, from_socket, from_inbox
    threads = [threading.Thread(target=serve, args=(each,)) for each in handlers]
    for thread in threads:
        thread.start()
    for number in range(COUNT):
        time.sleep(SLOW_SECONDS if number in (27, 57, 87) else 0.004)
        requests.put(1), theirs.send(b"1"), inbox.append(1)
    for thread in threads:
        thread.join()


@case
def paused():
    """The machine stops it three times, as a throttled container's does."""
    pauses = (
        f"for _ in 1 2 3; do sleep 0.15; kill -{signal.SIGSTOP} $0; sleep 0.15; kill -CONT $0; done"
    )
    with subprocess.Popen(["sh", "-c", pauses, str(os.getpid())]):
        for _ in range(2 * COUNT):
            with marked():
                handle(0)


if __name__ == "__main__":
    CASES[sys.argv[1]]()
