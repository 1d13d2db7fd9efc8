"""A chat model through the real server with default settings, as a Markdown table.

python -m benchmarks.chat [--split validation] [--parts PART...] [--models DIR] MODEL...
"""

import argparse
import time
from collections.abc import Sequence
from statistics import fmean, median
from typing import get_args

import httpx
import psutil

from benchmarks.everyday import everyday_messages, labelled_chats, share_sensible
from benchmarks.quality import describe, held_out_pairs, print_table
from benchmarks.serving import server_process
from benchmarks.specificity import Specificity
from server.device import SERVED, Precision
from server.manifest import SHIPPED, Decoding
from server.rerank import reweigh
from server.schemas import Candidate, Models, Response, Simulation
from training.data.batches import Pair

PARTS = ["contexts", "everyday", "chats", "self-play"]
CONTEXTS, OPENINGS = 200, 30

Row = dict[str, str]


def respond(client: httpx.Client, turns: Sequence[str], seed: int, **fields: object) -> Response:
    body = {"message": turns[-1], "history": turns[:-1], "seed": seed, **fields}
    return Response.model_validate(client.post("/respond", json=body).raise_for_status().json())


def best(candidates: Sequence[Candidate], levels: Decoding) -> str:
    """The best of the same candidates under other ranking settings."""
    return reweigh(candidates, levels, None)[0].text


def contexts(client: httpx.Client, pairs: Sequence[Pair], specific: Specificity) -> Row:
    listing = Models.model_validate(client.get("/models").json())
    tuned = next(model.decoding for model in listing.models if model.name == listing.default)
    without_mmi = tuned.model_copy(update={"mmi_weight": 0})
    responses, seconds = [], []
    for seed, pair in enumerate(pairs):
        began = time.perf_counter()
        responses.append(respond(client, pair.context, seed))
        seconds.append(time.perf_counter() - began)
    replies = [response.reply for response in responses]
    firsts = [respond(client, p.context, seed, candidates=1).reply for seed, p in enumerate(pairs)]
    return {
        "Specific": f"{specific(replies):.1%}",
        "First candidate": f"{specific(firsts):.1%}",
        "Weight 0": f"{specific([best(r.candidates, without_mmi) for r in responses]):.1%}",
        "Distinct of 8": f"{fmean(len(r.candidates) for r in responses):.2f}",
        **describe(replies, pairs),
        "Median s": f"{median(seconds):.2f}",
    }


def everyday(client: httpx.Client, split: str) -> str:
    messages = everyday_messages(split)
    return share_sensible([((m,), respond(client, [m], i).reply) for i, m in enumerate(messages)])


def chats(client: httpx.Client, model: str) -> str:
    """Play the user's side of each recorded chat again."""
    answers = []
    for seed, messages in enumerate(labelled_chats(model)):
        turns: list[str] = []
        for message in messages:
            turns.append(message)
            answers.append((tuple(turns), respond(client, turns, seed).reply))
            turns.append(answers[-1][1])
    return share_sensible(answers) if answers else ""


def self_play(client: httpx.Client, pairs: Sequence[Pair]) -> str:
    lengths = []
    for seed, pair in enumerate(pairs[:OPENINGS]):
        body = {"opening": pair.conversation[0], "seed": seed, "avoid_repeats": False}
        played = Simulation.model_validate(client.post("/simulate", json=body).json())
        lengths.append(played.length)
    return f"{fmean(lengths):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", metavar="MODEL")
    parser.add_argument("--models", default=str(SHIPPED), metavar="DIR")
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--precision", choices=get_args(Precision), default=SERVED.precision)
    options = parser.parse_args()
    arguments = "--models", options.models, "--precision", options.precision
    pairs = held_out_pairs(options.split, CONTEXTS)
    specific = Specificity(options.split, [pair.message for pair in pairs])
    rows = []
    for name in options.names:
        began = time.perf_counter()
        with (
            server_process(*arguments, "--model", name) as (url, pid),
            httpx.Client(base_url=url, timeout=None) as client,
        ):
            row = {"Model": f"`{name}`", "Ready s": f"{time.perf_counter() - began:.1f}"}
            if "contexts" in options.parts:
                row |= contexts(client, pairs, specific)
            if "everyday" in options.parts:
                row["Sensible"] = everyday(client, options.split)
            if "chats" in options.parts:
                row["Fits the chat"] = chats(client, name)
            row["Resident GB"] = f"{psutil.Process(pid).memory_info().rss / 1e9:.2f}"
            if "self-play" in options.parts:
                row["Turns of 8"] = self_play(client, pairs)
        rows.append(row)
    human = [pair.reply for pair in pairs]
    people = {"Model": "people", "Specific": f"{specific(human):.1%}", **describe(human, pairs)}
    print_table([*rows, people])


if __name__ == "__main__":
    main()
