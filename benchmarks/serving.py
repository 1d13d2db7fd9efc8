"""Run the real server in a process of its own."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

START_SECONDS = 120


@contextmanager
def running_server(*arguments: str) -> Iterator[str]:
    with server_process(*arguments) as (url, _):
        yield url


@contextmanager
def server_process(*arguments: str) -> Iterator[tuple[str, int]]:
    """Yield the URL and process id of `python -m server`, once it listens on a loopback port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    process = subprocess.Popen(
        [sys.executable, "-m", "server", "--port", str(address[1]), *arguments]
    )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _listening(address):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("The server did not start.")
            time.sleep(0.1)
        yield f"http://127.0.0.1:{address[1]}", process.pid
    finally:
        process.kill()
        process.wait()


def _listening(address: tuple[str, int]) -> bool:
    with socket.socket() as client:
        return client.connect_ex(address) == 0
