"""Variety and relevance of exported models on held-out contexts, as a Markdown table.

python -m benchmarks.quality [--split validation] [--show 20] [MODEL:START ...]
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import numpy as np

from server.bundle import load_speaker
from server.network import Speaker
from server.reply import ranked_replies
from server.schemas import Candidate, Sampling
from server.words import PARROT_SHARE, Said, is_dull, words
from training.data.batches import Pair, make_pairs, sample_pairs
from training.data.download import public_corpus
from training.train import find_bundle
from training.validation import backward_accuracy

SHIPPED = ["seq2seq", "cgan:seq2seq", "aim:seq2seq", "daim:seq2seq"]
SHIPPED += ["rl-base", "rl-mi:rl-base", "rl:rl-mi"]


def held_out_pairs(split: str, count: int) -> list[Pair]:
    """At most one from each conversation, so that no wrong reply shares the true one's."""
    conversations = public_corpus().part("test" if split == "test" else "validation")
    order = np.random.default_rng(0).permutation(len(conversations))[:count]
    return [sample_pairs(make_pairs([conversations[i]]), 1, int(i))[0] for i in order]


def answer(speaker: Speaker, pairs: Sequence[Pair]) -> list[list[Candidate]]:
    """What `/respond` gives by default, with each context's index as its seed."""
    return [
        ranked_replies(speaker, pair.context, Sampling(), (seed, 0))[0]
        for seed, pair in enumerate(pairs)
    ]


def without_logit_noise(speaker: Speaker, pairs: Sequence[Pair]) -> list[str]:
    return [candidates[0].text for candidates in answer(speaker.without_logit_noise(), pairs)]


def describe(replies: Sequence[str], pairs: Sequence[Pair]) -> dict[str, str]:
    split = [words(reply) for reply in replies]
    bigrams = [bigram for reply in split for bigram in pairwise(reply)]
    borrowed = [Said([p.message]).borrowed(r) for p, r in zip(pairs, replies, strict=True)]
    return {
        "Commonest reply": f"{max(Counter(map(tuple, split)).values()) / len(split):.1%}",
        "Dist-2": f"{len(set(bigrams)) / max(1, len(bigrams)):.2f}",
        "Words": f"{fmean(map(len, split)):.1f}",
        "Dull": f"{fmean(map(is_dull, replies)):.1%}",
        "Parrots": f"{fmean(share > PARROT_SHARE for share in borrowed):.1%}",
    }


def measure(name: str, start: str, pairs: Sequence[Pair], show: int) -> dict[str, str]:
    speaker = load_speaker(find_bundle(Path(name)))
    answers = answer(speaker, pairs)
    replies = [candidates[0].text for candidates in answers]
    for pair, reply in zip(pairs[:show], replies, strict=False):
        print(f"{pair.message}\n    {name}: {reply}")
    changed = ""
    if start:
        before = without_logit_noise(load_speaker(find_bundle(Path(start))), pairs)
        after = without_logit_noise(speaker, pairs)
        changed = f"{fmean(a != b for a, b in zip(before, after, strict=True)):.1%} from `{start}`"
    reloaded = load_speaker(find_bundle(Path(name)))
    return {
        "Model": f"`{name}`",
        "Distinct of 8": f"{fmean(map(len, answers)):.2f}",
        "Repeatable": "yes" if answer(reloaded, pairs) == answers else "no",
        "Changed": changed,
        "Picks the reply": f"{backward_accuracy(speaker, pairs):.1%}",
        **describe(replies, pairs),
    }


def print_table(rows: Sequence[dict[str, str]]) -> None:
    print("| " + " | ".join(rows[0]) + " |\n" + "|---" * len(rows[0]) + "|")
    for row in rows:
        print("| " + " | ".join(row.get(column, "") for column in rows[0]) + " |")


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
