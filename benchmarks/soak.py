"""Many mixed paper-family requests on loopback. Fails on a wrong status or on growing memory.

python -m benchmarks.soak [--requests 10000] [--clients 32]
"""

import argparse
import json
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import psutil

import training
from benchmarks.serving import server_process

MODELS = ["seq2seq", "aim", "daim", "rl"]
SAMPLE = Path(training.__file__).with_name("data") / "small_talk.jsonl"
READINGS, WARM_UP = 10, 2  # of memory, evenly spaced; the baseline is the one after the warm-up
MAX_GROWTH = 0.1


def mixed_request(number: int, talks: list[list[str]]) -> tuple[str, dict[str, Any], int]:
    """A route, a body, and the status that it should get."""
    dice = random.Random(number)
    *history, message = dice.choice(talks)
    usual = {"model": dice.choice(MODELS), "message": message, "history": history}
    talk = {"model": usual["model"], "opening": message, "partner": dice.choice(MODELS)}
    chat = {"model": usual["model"], "messages": [{"role": "user", "content": message}]}
    kinds: list[tuple[int, str, dict[str, Any], int]] = [
        (60, "/respond", usual | {"candidates": dice.choice([1, 8, 8, 16, 64])}, 200),
        (5, "/respond", usual | {"message": f"{message} " * 300, "history": history * 40}, 200),
        (10, "/rerank", usual | {"replies": dice.choice(talks)}, 200),
        (5, "/simulate", talk | {"max_turns": 4, "stream": dice.random() < 0.5}, 200),
        (10, "/v1/chat/completions", chat | {"stream": dice.random() < 0.5}, 200),
        (5, "/respond", usual | {"message": " "}, 422),
        (5, "/respond", usual | {"model": f"missing-{number}"}, 422),
    ]
    return dice.choices(kinds, [kind[0] for kind in kinds])[0][1:]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=32)
    options = parser.parse_args()
    talks = [json.loads(line)["turns"] for line in SAMPLE.read_text("utf-8").splitlines()]
    outcomes, megabytes = Counter[str](), []
    with server_process("--no-ui", "--model", "daim") as (url, pid):

        def send(number: int) -> str:
            route, body, expected = mixed_request(number, talks)
            with closing(HTTPConnection(url.removeprefix("http://"))) as client:
                client.request(
                    "POST", route, json.dumps(body), {"content-type": "application/json"}
                )
                (response := client.getresponse()).read()
            return "as expected" if response.status == expected else f"{route} {response.status}"

        began = time.perf_counter()
        with ThreadPoolExecutor(options.clients) as pool:
            for done, outcome in enumerate(pool.map(send, range(options.requests)), start=1):
                outcomes[outcome] += 1
                if done % max(1, options.requests // READINGS) == 0:
                    megabytes.append(psutil.Process(pid).memory_info().rss // 10**6)
        seconds = time.perf_counter() - began
    growth = max(megabytes[WARM_UP - 1 :]) / megabytes[WARM_UP - 1] - 1
    print(f"{dict(outcomes)}, {options.requests / seconds:.0f} a second")
    print(f"Resident MB: {megabytes}; {growth:.1%} growth after the warm-up")
    return int(set(outcomes) != {"as expected"} or growth > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
