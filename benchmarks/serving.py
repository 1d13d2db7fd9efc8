"""Run the real server in a process of its own."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

START_SECONDS = 120


@contextmanager
def running_server(*arguments: str) -> Iterator[str]:
    with server_process(*arguments) as (url, _):
        yield url


@contextmanager
def server_process(*arguments: str, command: str = "serve") -> Iterator[tuple[str, int]]:
    """Yield the URL and process id of a `rejoinder` command, once it listens on a loopback port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    process = subprocess.Popen(
        [
            Path(sys.executable).with_name("rejoinder"),
            command,
            "--port",
            str(address[1]),
            *arguments,
        ]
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


def peak_gigabytes(pid: int) -> float:
    """The most that a process has had resident. Linux only."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def _listening(address: tuple[str, int]) -> bool:
    with socket.socket() as client:
        return client.connect_ex(address) == 0
