"""For tests that watch a running server, or hold it up."""

import socket
import threading
import time
from contextlib import ExitStack, contextmanager

import httpx
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

LONG = {"opening": "Hi", "max_turns": 50, "stop_early": False}


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def sample(url, name, **labels):
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics").text)
    samples = (s for family in families for s in family.samples if s.name == name)
    return sum(s.value for s in samples if labels.items() <= s.labels.items())


@contextmanager
def busy(engine, family):
    lane = engine._lanes[family]
    with ExitStack() as stack:
        while lane._free:
            stack.enter_context(lane.turn())
        yield lane


@contextmanager
def in_thread(app):
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
