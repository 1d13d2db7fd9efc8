"""Our server against its peers, on the same weights, contexts and threads.

    python -m benchmarks.speed [--parts chat simulate paper clients floor]

Our time is a whole HTTP round trip with default settings, and a peer's is a function call.
"""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import product
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from tqdm import tqdm

from benchmarks.sides import Job, Result, Side, our_side, peer_side
from server.device import usable_cpus
from server.manifest import SHIPPED

Context = Sequence[str]
Row = dict[str, str]

PARTS = ["chat", "simulate", "paper", "clients", "floor"]
HISTORY_TURNS, OVERLONG_TURNS, OVERLONG_WORDS = 6, 200, 5000
DIALOGUES = 6
CLIENTS, CLIENT_ROUNDS = 16, 5
# The sides take turns this often, so that all meet the same drift in the machine's speed.
BLOCKS = 4


def contexts(split: str, count: int) -> dict[str, list[Context]]:
    # Not at the top: a peer's process imports this file, and should not be charged for torch.
    from training.data.download import public_corpus
    from training.evaluation.cases import choose_openings

    talks = public_corpus().part("test" if split == "test" else "validation")
    order = np.random.default_rng(0).permutation(len(talks)).tolist()
    long = [talks[index].turns for index in order if len(talks[index].turns) > HISTORY_TURNS]
    turns = [turn for talk in long for turn in talk]

    def overlong(index: int) -> Context:
        """Many turns, or one very long one."""
        many = turns[index * OVERLONG_TURNS // 4 :][:OVERLONG_TURNS]
        return [" ".join((" ".join(many).split() * 9)[-OVERLONG_WORDS:])] if index % 2 else many

    return {
        "first": [[opening] for opening in choose_openings(talks, count)],
        "6 turns": [talk[: HISTORY_TURNS + 1] for talk in long[:count]],
        "overlong": [overlong(index) for index in range(count)],
    }


def respond_jobs(given: Sequence[Context], candidates: int) -> list[Job]:
    bodies = ({"message": turns[-1], "history": turns[:-1]} for turns in given)
    return [
        Job("/respond", b | {"seed": i, "candidates": candidates}) for i, b in enumerate(bodies)
    ]


def race(sides: Sequence[Side], jobs: Sequence[Job]) -> list[list[Result]]:
    results: list[list[Result]] = [[] for _ in sides]
    for block, (side, own) in product(range(BLOCKS), zip(sides, results, strict=True)):
        if part := jobs[block::BLOCKS]:
            own += side.run(part)
    return results


def warmed(stack: ExitStack, opening: AbstractContextManager[Side], trial: Sequence[Job]) -> Side:
    side = stack.enter_context(opening)
    side.run(trial[:1])
    return side


def fastest(
    stack: ExitStack, settings: Sequence[AbstractContextManager[Side]], trial: Sequence[Job]
) -> Side:
    sides = [warmed(stack, setting, trial) for setting in settings]
    times = [median(result.ms for result in own) for own in race(sides, trial)]
    print({side.name: round(ms, 1) for side, ms in zip(sides, times, strict=True)}, file=sys.stderr)
    return sides[times.index(min(times))]


@contextmanager
def chat_sides(bundle: Path, trial: Sequence[Job]) -> Iterator[list[Side]]:
    from benchmarks.peers.conversion import convert

    cpus = usable_cpus()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        convert(bundle, folder)
        ctranslate = [
            peer_side(f"CTranslate2, {kind}, {n} thread(s)", "ctranslate", bundle, n, folder, kind)
            for kind, n in (("int8", cpus), ("int8", 1), ("float32", cpus))
        ]
        hugging = [
            peer_side(f"transformers, {kind}", "hugging", bundle, cpus, kind)
            for kind in ("bfloat16", "float32")
        ]
        peers = [fastest(stack, settings, trial) for settings in (ctranslate, hugging)]
        yield [warmed(stack, serving(bundle), trial), *peers]


@contextmanager
def paper_sides(bundle: Path, trial: Sequence[Job]) -> Iterator[list[Side]]:
    settings = [
        peer_side(f"PyTorch, {n} thread(s), oneDNN {on}", "plain_torch", bundle, n, on == "on")
        for n, on in product({1, usable_cpus()}, ("on", "off"))
    ]
    with ExitStack() as stack:
        peer = fastest(stack, settings, trial)
        yield [warmed(stack, serving(bundle), trial), peer]


def serving(bundle: Path) -> AbstractContextManager[Side]:
    return our_side("--models", str(bundle.parent), "--model", bundle.name)


def compare(sides: Sequence[Side], jobs: Sequence[Job]) -> Row:
    results, row = race(sides, jobs), {}
    times = [[result.ms for result in own] for own in results]
    for side, own in zip(sides, times, strict=True):
        row[f"{side.name} ms (p95)"] = f"{median(own):,.1f} ({np.percentile(own, 95):,.1f})"
        if side is not sides[0]:
            row[f"Over {side.name.split(',')[0]}"] = f"{median(own) / median(times[0]):.2f}x"
    lengths = (fmean(len(text.split()) for r in own for text in r.texts) for own in results)
    return row | {"Words": " / ".join(f"{length:.1f}" for length in lengths)}


def throughput(ours: Side, jobs: Sequence[Job]) -> Row:
    def rate(clients: int) -> float:
        began = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(ours.work, (jobs[start::clients] for start in range(clients))))
        return len(jobs) / (time.perf_counter() - began)

    ours.process.resume()
    one, many = np.median([[rate(1), rate(CLIENTS)] for _ in range(CLIENT_ROUNDS)], axis=0)
    return {
        "Requests per second, 1 client": f"{one:.0f}",
        f"{CLIENTS} clients": f"{many:.0f}",
        "Ratio": f"{many / one:.2f}x",
    }


def show(title: str, rows: Sequence[Row], sides: Sequence[Side] = ()) -> None:
    from training.evaluation.report import markdown_table

    print(f"{title}\n\n{markdown_table(rows)}\n", flush=True)
    if sides:
        print("Peak GB:", "; ".join(f"{s.name} {s.peak_gigabytes():.2f}" for s in sides), "\n")


def grid(sides: Sequence[Side], given: dict[str, list[Context]], counts: list[int]) -> list[Row]:
    rows = []
    for count, kind in tqdm(list(product(counts, given)), unit="row"):
        jobs = respond_jobs(given[kind], count)[:: 2 if count > 16 else 1]  # the slowest get half
        rows.append({"Context": kind, "Candidates": str(count)} | compare(sides, jobs))
    return rows


def parse_options() -> Any:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--chat", type=Path, default=SHIPPED / "chat-sft", metavar="BUNDLE")
    add("--paper", type=Path, default=SHIPPED / "daim", metavar="BUNDLE")
    add("--split", choices=["test", "validation"], default="test")
    add("--contexts", type=int, default=12, help="for each chat row; the paper family gets 10x")
    add("--candidates", type=int, nargs="+", help="default: 1, 8, 32, and 16 for the paper family")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    parts, many = set(options.parts), contexts(options.split, 10 * options.contexts)
    few = {kind: given[: options.contexts] for kind, given in many.items()}
    if parts & {"chat", "simulate"}:
        with chat_sides(options.chat, respond_jobs(few["6 turns"][:4], 8)) as sides:
            name = options.chat.name
            if "chat" in parts:
                show(
                    f"`{name}` /respond", grid(sides, few, options.candidates or [1, 8, 32]), sides
                )
            if "simulate" in parts:
                bodies = (
                    {"opening": turns, "stop_early": False} for turns in few["first"][:DIALOGUES]
                )
                jobs = [Job("/simulate", body | {"seed": i}) for i, body in enumerate(bodies)]
                show(f"`{name}` /simulate, 8 turns", [compare(sides[:2], jobs)])
    if parts & {"paper", "clients"}:
        usual = respond_jobs([*many["first"], *many["6 turns"]], 16)
        with paper_sides(options.paper, usual[::4]) as sides:
            name, counts = options.paper.name, options.candidates or [1, 8, 16, 32]
            if "paper" in parts:
                show(f"`{name}` /respond", grid(sides, many, counts), sides)
            if "clients" in parts:
                show(f"`{name}` /respond, 16 candidates", [throughput(sides[0], usual)])
    if "floor" in parts:
        from benchmarks.floor import floor

        work = [(options.chat, few["6 turns"], 8), (options.paper, many["6 turns"], 16)]
        show("The floor, for 6 turns", [floor(*job) for job in work])


if __name__ == "__main__":
    main()
