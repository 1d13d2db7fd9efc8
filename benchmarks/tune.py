"""Compare a bundle's decoding settings on validation data, to choose those in its manifest.

python -m benchmarks.tune BUNDLE [--noise 0.5 0.7] [--weights 0.4 0.6] [--bonuses 0 1] [--costs 0 3]
"""

import argparse
import hashlib
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean

from pydantic import TypeAdapter

from benchmarks.chat import best
from benchmarks.everyday import everyday_messages, share_sensible, validation_contexts
from benchmarks.quality import describe, held_out_pairs, print_table
from benchmarks.specificity import Specificity
from server.bundle import load_speaker
from server.manifest import Decoding, read_manifest
from server.reply import ranked_replies
from server.schemas import Candidate, Sampling
from training.arguments import find_bundle
from training.atomic import write_atomically
from training.data.conversations import Turns

SETTINGS = "Noise, weight, bonus, cost"
DRAWN = Path("runs", "tuning")
ANSWERS = TypeAdapter(list[list[Candidate]])


def candidates(bundle: Path, noise: float, contexts: list[Turns]) -> list[list[Candidate]]:
    """Drawing is the slow part, so it is kept: labelling takes more than one run."""
    weights = (path.read_bytes() for path in sorted(bundle.glob("*.safetensors")))
    decoding = read_manifest(bundle).decoding.model_copy(update={"logit_noise": noise})
    key = b"".join(weights) + repr((decoding, contexts)).encode()
    path = DRAWN / f"{hashlib.sha256(key).hexdigest()[:16]}.json"
    if not path.exists():
        speaker = replace(load_speaker(bundle), decoding=decoding)
        drawn = [
            ranked_replies(speaker, c, Sampling(), (i, 0)).candidates
            for i, c in enumerate(contexts)
        ]
        write_atomically(path, ANSWERS.dump_json(drawn))
    return ANSWERS.validate_json(path.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=lambda name: find_bundle(Path(name)))
    parser.add_argument("--noise", nargs="+", type=float, default=[0.5, 0.7])
    parser.add_argument("--weights", nargs="+", type=float, default=[0.3, 0.5, 0.7])
    parser.add_argument("--bonuses", nargs="+", type=float, default=[0.0, 1.0])
    parser.add_argument("--costs", nargs="+", type=float, default=[0.0, 3.0])
    parser.add_argument("--contexts", type=int, default=60)
    options = parser.parse_args()
    pairs = held_out_pairs("validation", options.contexts)
    labelled: dict[str, list[Turns]] = {
        "Sensible": [(message,) for message in everyday_messages("validation")],
        "Fits the chat": list(validation_contexts()),
    }
    specific = Specificity("validation", [pair.message for pair in pairs])
    rows = []
    for noise in options.noise:
        held_out = candidates(options.bundle, noise, [pair.context for pair in pairs])
        everyday = {
            column: list(zip(contexts, candidates(options.bundle, noise, contexts), strict=True))
            for column, contexts in labelled.items()
        }
        for weight, bonus, cost in product(options.weights, options.bonuses, options.costs):
            levels = Decoding(mmi_weight=weight, length_bonus=bonus, question_cost=cost)
            replies = [best(drawn, levels) for drawn in held_out]
            sense = {
                column: share_sensible([(turns, best(drawn, levels)) for turns, drawn in asked])
                for column, asked in everyday.items()
            }
            rows.append(
                {
                    SETTINGS: f"{noise}, {weight}, {bonus}, {cost}",
                    **sense,
                    "Specific": f"{specific(replies):.1%}",
                    "Distinct of 8": f"{fmean(map(len, held_out)):.2f}",
                    **describe(replies, pairs),
                }
            )
    human = [pair.reply for pair in pairs]
    people = {SETTINGS: "people", "Specific": f"{specific(human):.1%}"}
    print_table([*rows, people | describe(human, pairs)])


if __name__ == "__main__":
    main()
