"""Variety and relevance of exported models on held-out contexts, as a Markdown table.

python -m benchmarks.quality [--split validation] [--show 20] [MODEL:START ...]
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from server.bundle import load_speaker
from server.device import EXACT
from server.network import Speaker
from server.reply import ranked_replies
from server.schemas import Candidate, Sampling
from training.arguments import find_bundle
from training.data.batches import Pair
from training.data.download import public_corpus
from training.evaluation.cases import choose_pairs
from training.evaluation.counts import count_measures
from training.evaluation.report import COLUMNS, markdown_table
from training.validation import backward_accuracy

SHIPPED = ["seq2seq", "cgan:seq2seq", "aim:seq2seq", "daim:seq2seq"]
SHIPPED += ["rl-base", "rl-mi:rl-base", "rl:rl-mi"]
DESCRIBED = ["commonest_reply", "dist_2", "words", "dull", "parrots"]


def held_out_pairs(split: str, count: int) -> list[Pair]:
    return choose_pairs(public_corpus().part("test" if split == "test" else "validation"), count)


def answer(speaker: Speaker, pairs: Sequence[Pair]) -> list[list[Candidate]]:
    """What `/respond` gives by default, with each context's index as its seed."""
    return [
        ranked_replies(speaker, pair.context, Sampling(), (seed, 0)).candidates
        for seed, pair in enumerate(pairs)
    ]


def without_logit_noise(speaker: Speaker, pairs: Sequence[Pair]) -> list[str]:
    return [candidates[0].text for candidates in answer(speaker.without_logit_noise(), pairs)]


def describe(replies: Sequence[str], pairs: Sequence[Pair]) -> dict[str, str]:
    measures = count_measures([pair.message for pair in pairs], replies)
    return {COLUMNS[key][0]: format(measures[key].value, COLUMNS[key][1]) for key in DESCRIBED}


def measure(name: str, start: str, pairs: Sequence[Pair], show: int) -> dict[str, str]:
    speaker = load_speaker(find_bundle(Path(name)), EXACT)
    answers = answer(speaker, pairs)
    replies = [candidates[0].text for candidates in answers]
    for pair, reply in zip(pairs[:show], replies, strict=False):
        print(f"{pair.message}\n    {name}: {reply}")
    changed = ""
    if start:
        before = without_logit_noise(load_speaker(find_bundle(Path(start)), EXACT), pairs)
        after = without_logit_noise(speaker, pairs)
        changed = f"{fmean(a != b for a, b in zip(before, after, strict=True)):.1%} from `{start}`"
    reloaded = load_speaker(find_bundle(Path(name)), EXACT)
    return {
        "Model": f"`{name}`",
        "Distinct of 8": f"{fmean(map(len, answers)):.2f}",
        "Repeatable": "yes" if answer(reloaded, pairs) == answers else "no",
        "Changed": changed,
        "Picks the reply": f"{backward_accuracy(speaker, pairs):.1%}",
        **describe(replies, pairs),
    }


def print_table(rows: Sequence[dict[str, str]]) -> None:
    print(markdown_table(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=SHIPPED, metavar="MODEL:START")
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--contexts", type=int, default=200)
    parser.add_argument("--show", type=int, default=0, help="replies to print for each model")
    options = parser.parse_args()
    pairs = held_out_pairs(options.split, options.contexts)
    named = [model.partition(":") for model in options.models]
    rows = [measure(name, start, pairs, options.show) for name, _, start in named]
    print_table([*rows, {"Model": "people", **describe([pair.reply for pair in pairs], pairs)}])


if __name__ == "__main__":
    main()
