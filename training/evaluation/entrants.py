"""A bundle with a way of decoding, run through the same functions as `/respond` and `/simulate`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from tqdm import tqdm

from server.bundle import load_speaker
from server.device import Device, Precision, choose_runtime
from server.manifest import Decoding
from server.reply import ranked_replies
from server.schemas import MAX_CHARACTERS, Ending, Sampling, SimulateRequest, Simulation
from server.selfplay import unfiltered
from training.data.batches import Pair
from training.evaluation.measure import Measure, mean

BAR: dict[str, Any] = {"mininterval": 1, "leave": False}


@dataclass(frozen=True)
class Entrant:
    name: str
    bundle: Path
    decoding: Decoding
    sampling: Sampling
    precision: Precision

    def run(
        self, pairs: Sequence[Pair], openings: Sequence[str], max_turns: int, device: Device
    ) -> tuple[list[str], list[Simulation]]:
        """Its replies and its dialogues with itself. Each one's index is its seed."""
        speaker = load_speaker(self.bundle, choose_runtime(device, self.precision))
        speaker = replace(speaker, decoding=self.decoding)
        replies = [
            ranked_replies(speaker, pair.context, self.sampling, (seed, 0)).candidates[0].text
            for seed, pair in enumerate(tqdm(pairs, f"{self.name} replies", **BAR))
        ]
        dialogues = []
        for seed, opening in enumerate(tqdm(openings, f"{self.name} self-play", **BAR)):
            request = SimulateRequest(
                opening=[opening[-MAX_CHARACTERS:]],
                max_turns=max_turns,
                candidates=self.sampling.candidates,
                avoid_repeats=False,
            )
            dialogues.append(unfiltered(speaker, request, seed))
        return replies, dialogues


def dialogue_measures(dialogues: Sequence[Simulation]) -> dict[str, Measure]:
    if not dialogues:
        return {}
    return {
        "turns": mean([dialogue.length for dialogue in dialogues]),
        **{f"ended_{why}": mean([d.ended == why for d in dialogues]) for why in get_args(Ending)},
    }
