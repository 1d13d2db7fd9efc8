"""`POST /respond` against a plain batched PyTorch loop on the same weights and contexts.

    python -m benchmarks.speed [--candidates N] [MODEL ...]

Our time is a whole HTTP round trip with default settings, and PyTorch's a function call.
"""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from http.client import HTTPConnection
from itertools import product
from pathlib import Path
from statistics import fmean, median, quantiles

import torch

from benchmarks import plain_torch
from benchmarks.quality import held_out_pairs, print_table
from benchmarks.serving import running_server
from server.manifest import SHIPPED
from training.data.batches import Pair
from training.model import Model

Ask = Callable[[int, Pair], list[str]]

TRIAL_CONTEXTS, TRIAL_ROUNDS = 20, 4
# The two sides take turns, so that both meet the same drift in the machine's speed.
BLOCK = 25
SETTLE_SECONDS = 0.3  # for the other side's threads to stop spinning


def timed(ask: Ask, work: Sequence[tuple[int, Pair]]) -> list[tuple[float, list[str]]]:
    time.sleep(SETTLE_SECONDS)
    results = []
    for seed, pair in work:
        began = time.perf_counter()
        replies = ask(seed, pair)
        results.append((1000 * (time.perf_counter() - began), replies))
    return results


def tune_torch(ask: Ask, work: Sequence[tuple[int, Pair]], cores: int) -> str:
    """Leave PyTorch on its fastest thread count and kernels, and name them."""

    def trial(setting: tuple[int, bool]) -> float:
        torch.set_num_threads(setting[0])
        torch.backends.mkldnn.enabled = setting[1]  # type: ignore[assignment]
        return median(ms for ms, _ in timed(ask, work))

    # Several rounds, so that neither warm-up nor a slow moment decides.
    best = min(list(product({1, cores}, (True, False))) * TRIAL_ROUNDS, key=trial)
    trial(best)
    return f"{best[0]} thread(s), oneDNN {'on' if best[1] else 'off'}"


def compare(
    host: str, bundle: Path, pairs: Sequence[Pair], candidates: int, cores: int
) -> dict[str, str]:
    model = Model.from_bundle(bundle, torch.device("cpu"))
    speaker = model.speaker()
    connection = HTTPConnection(host)

    def ours(seed: int, pair: Pair) -> list[str]:
        body = {"message": pair.message, "history": pair.context[:-1], "seed": seed}
        body |= {"model": bundle.name, "candidates": candidates}
        connection.request(
            "POST", "/respond", json.dumps(body), {"content-type": "application/json"}
        )
        return [c["text"] for c in json.load(connection.getresponse())["candidates"]]

    def theirs(seed: int, pair: Pair) -> list[str]:
        return plain_torch.respond(model, speaker, pair.context, seed, candidates)

    work = list(enumerate(pairs))
    setting = tune_torch(theirs, work[:TRIAL_CONTEXTS], cores)
    results: dict[Ask, list[tuple[float, list[str]]]] = {ours: [], theirs: []}
    for start, ask in product(range(0, len(work), BLOCK), results):
        with closing(connection):  # the server drops an idle one
            ask(*work[0])
            results[ask] += timed(ask, work[start : start + BLOCK])

    served, plain = ([ms for ms, _ in rows] for rows in results.values())
    same = fmean(set(a) <= set(b) for (_, a), (_, b) in zip(*results.values(), strict=True))
    return {
        "Model": f"`{bundle.name}`",
        "`/respond` ms (p95)": f"{median(served):.1f} ({quantiles(served, n=20)[-1]:.1f})",
        "PyTorch ms (p95)": f"{median(plain):.1f} ({quantiles(plain, n=20)[-1]:.1f})",
        "Ratio": f"{median(plain) / median(served):.2f}x",
        "Same candidates": f"{same:.1%}",
        "PyTorch's best setting": setting,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["aim", "daim", "rl"], metavar="MODEL")
    parser.add_argument("--models", type=Path, default=SHIPPED, metavar="DIR")
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--contexts", type=int, default=200)
    parser.add_argument("--candidates", type=int, default=8)
    options = parser.parse_args()
    pairs = held_out_pairs(options.split, options.contexts)
    cores = torch.get_num_threads()
    with running_server("--no-ui", "--device", "cpu", "--models", str(options.models)) as url:
        host = url.removeprefix("http://")
        bundles = [options.models / name for name in options.names]
        print_table([compare(host, b, pairs, options.candidates, cores) for b in bundles])


if __name__ == "__main__":
    main()
