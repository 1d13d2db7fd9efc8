"""The two sides of a comparison. Each has a process of its own, which sleeps between its turns."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from http.client import HTTPConnection
from importlib import import_module
from multiprocessing import get_context
from typing import Any, NamedTuple, Protocol
from unittest.mock import patch

import psutil

from benchmarks.peers.peer import Peer
from benchmarks.serving import peak_gigabytes, server_process

# Threads that never sleep, and memory that is never handed back, make CTranslate2 much faster.
PEER_SETTINGS = {
    "GOMP_SPINCOUNT": "infinite",
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}


class Job(NamedTuple):
    route: str
    body: dict[str, Any]


# Threads that have just been resumed take a moment to spread over the cores.
WAKE, WAKE_SECONDS = [Job("/respond", {"message": "Hi", "candidates": 1, "seed": 0})], 0.3


class Result(NamedTuple):
    ms: float
    texts: list[str]


class Run(Protocol):
    def __call__(self, jobs: Sequence[Job]) -> list[Result]: ...


@dataclass(frozen=True)
class Side:
    name: str
    process: psutil.Process
    work: Run

    def run(self, jobs: Sequence[Job]) -> list[Result]:
        # Stopped, its threads can't spin on the cores that the other side is using.
        self.process.resume()
        try:
            self.work(WAKE)  # the first loads a peer
            awake = time.monotonic() + WAKE_SECONDS
            while time.monotonic() < awake:
                self.work(WAKE)
            return self.work(jobs)
        finally:
            self.process.suspend()

    def peak_gigabytes(self) -> float:
        return peak_gigabytes(self.process.pid)


def over_http(url: str, jobs: Sequence[Job]) -> list[Result]:
    results = []
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        for route, body in jobs:
            began = time.perf_counter()
            connection.request(
                "POST", route, json.dumps(body), {"content-type": "application/json"}
            )
            answer = json.load(connection.getresponse())
            texts = [item["text"] for item in answer.get("turns") or answer["candidates"]]
            results.append(Result(1000 * (time.perf_counter() - began), texts))
    return results


@contextmanager
def our_side(*arguments: str) -> Iterator[Side]:
    with server_process("--no-ui", "--device", "cpu", *arguments) as (url, pid):
        yield Side("ours", psutil.Process(pid), partial(over_http, url))


@cache
def _peer(module: str, settings: tuple[object, ...]) -> Peer:
    peer: Peer = import_module(f"benchmarks.peers.{module}").open_peer(*settings)
    return peer


def _in_process(module: str, settings: tuple[object, ...], jobs: Sequence[Job]) -> list[Result]:
    peer, results = _peer(module, settings), []
    for job in jobs:
        began = time.perf_counter()
        texts = peer.ask(*job)
        results.append(Result(1000 * (time.perf_counter() - began), texts))
    return results


@contextmanager
def peer_side(name: str, module: str, *settings: object) -> Iterator[Side]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        with patch.dict(os.environ, PEER_SETTINGS):
            process = psutil.Process(pool.submit(os.getpid).result())

        def work(jobs: Sequence[Job]) -> list[Result]:
            return pool.submit(_in_process, module, settings, jobs).result()

        try:
            yield Side(name, process, work)
        finally:
            process.resume()
