"""Queues, clients that leave, and shutting down. Work is held up by events, never by the clock."""

import os
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from benchmarks.serving import server_process
from server import Engine, lanes
from server.api import create_app
from server.errors import OverloadedError
from server.lanes import Lane
from tests.serving import LONG, busy, eventually, in_thread, sample

CHAT = {"message": "Hi", "model": "tiny-rl"}
USER = {"role": "user", "content": "Hi"}


@pytest.fixture
def served(models):
    """A real server in this process, with a queue of two, so that a test can hold its lanes."""
    engine = Engine(models, queue=2)
    with in_thread(create_app(engine)) as url:
        yield url, engine


def test_a_lane_is_first_come_first_served_and_bounded():
    lane, order = Lane(1, 3), []

    def work(number, begun=False):
        with lane.turn(begun=begun):
            order.append(number)

    with ThreadPoolExecutor(4) as pool:
        with lane.turn():
            for number in range(4):
                pool.submit(work, number, begun=number == 3)
                eventually(lambda number=number: lane.depth == number + 1)
            with pytest.raises(OverloadedError):
                work("refused")
        work("again", begun=True)
    assert order == [0, 1, 2, 3, "again"]


def test_a_full_chat_queue_refuses_chat_and_holds_up_nothing_else(served):
    url, engine = served
    with ThreadPoolExecutor(2) as pool:
        with busy(engine, "chat"):
            waiting = [
                pool.submit(httpx.post, f"{url}/respond", json=CHAT, timeout=60) for _ in "ab"
            ]
            eventually(lambda: sample(url, "rejoinder_queue_depth", family="chat") == 2)
            for route, body in [
                ("respond", CHAT),
                ("rerank", CHAT | {"replies": ["Ok"]}),
                ("simulate", {"opening": "Hi", "partner": "tiny-rl", "stream": True}),
                ("v1/chat/completions", {"model": "tiny-rl", "messages": [USER]}),
            ]:
                refusal = httpx.post(f"{url}/{route}", json=body)
                assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")
            assert httpx.get(f"{url}/health").status_code == 200
            assert httpx.post(f"{url}/respond", json={"message": "Hi"}).status_code == 200
        assert [future.result().status_code for future in waiting] == [200, 200]
    assert sample(url, "rejoinder_errors_total", status="503") == 4
    assert sample(url, "rejoinder_request_seconds_count", route="/respond") == 4
    assert sample(url, "rejoinder_tokens_total", model="tiny-rl", kind="generated") > 0


@pytest.mark.parametrize("stream", [False, True])
def test_work_stops_when_its_client_leaves(served, monkeypatch, stream):
    (url, engine), runs, stalled = served, [], threading.Event()
    lane = engine._lanes["paper"]
    idle = lane._free

    def stall_midway():
        runs.append(1)
        if len(runs) == 200:
            stalled.set()
            lanes.client_left.get().wait(60)
        lanes.stop_if_abandoned()

    monkeypatch.setattr("server.session.stop_if_abandoned", stall_midway)
    body = httpx.Request("POST", url, json=LONG | {"stream": stream}).content
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as client:
        head = "POST /simulate HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
        client.sendall(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        assert stalled.wait(60)
    eventually(lambda: lane._free == idle)
    assert len(runs) == 200
    assert httpx.post(f"{url}/respond", json={"message": "Hi"}).status_code == 200


def test_sigterm_finishes_requests_in_flight(models):
    with (
        server_process("--models", str(models), "--no-ui") as (url, pid),
        httpx.stream("POST", f"{url}/simulate", json=LONG | {"stream": True}) as response,
    ):
        lines = response.iter_lines()
        next(lines)
        os.kill(pid, signal.SIGTERM)
        assert len(list(lines)) == 50


@pytest.mark.skipif(sys.platform != "linux", reason="sets the CPU affinity")
def test_one_cpu_answers_eight_clients_as_many_cpus_do(models, engine):
    allowed = os.sched_getaffinity(0)
    with ExitStack() as stack:
        os.sched_setaffinity(0, [min(allowed)])
        try:
            url, _ = stack.enter_context(server_process("--models", str(models), "--no-ui"))
        finally:
            os.sched_setaffinity(0, allowed)
        bodies = [{"message": "Hi", "seed": 0, "model": name} for name in ["daim", "tiny-rl"] * 4]
        with ThreadPoolExecutor(8) as pool:
            answers = pool.map(lambda b: httpx.post(f"{url}/respond", json=b, timeout=60), bodies)
            replies = [answer.json()["reply"] for answer in answers]
    assert replies == [engine.respond(**body).reply for body in bodies]
