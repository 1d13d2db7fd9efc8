"""Batch sizes, learning rates and weights, by family. A chat token costs far more."""

from dataclasses import dataclass, replace
from typing import Self

from server.manifest import Family

BATCHES = (
    "forward_pairs",
    "backward_pairs",
    "discriminator_pairs",
    "anchor_pairs",
    "matching_pairs",
    "argmax_contexts",
    "information_contexts",
    "coherence_contexts",
    "dialogues",
    "preference_contexts",
)


@dataclass(frozen=True, kw_only=True)
class Sizes:
    # Likelihood
    forward_pairs: int
    backward_pairs: int
    backward_weight: float
    first_rate: float
    continued_rate: float
    weight_decay: float = 0.05
    # Every later stage
    tuning_rate: float
    recent_turns: int  # of a context; a long one slows every step of a rollout
    discriminator_pairs: int = 128  # in its own stage
    anchor_pairs: int  # for the likelihood term, and the pool that contexts are taken from
    matching_pairs: int  # for the discriminator; the anchor pairs are the first of them
    argmax_contexts: int  # searched for repeats
    information_contexts: int
    coherence_contexts: int
    dialogues: int
    dialogue_candidates: int
    preference_contexts: int = 8
    # Loss weights in self-play. A small network says stock phrases; a backbone copies.
    anchor_weight: float
    copy_penalty: float
    stock_penalty: float
    # Validation
    validation_pairs: int
    validation_replies: int
    validation_seconds: int

    def times(self, factor: int) -> Self:
        """Larger batches make fewer steps a pass, so each step must decay the weights more."""
        batches = {name: factor * getattr(self, name) for name in BATCHES}
        return replace(self, weight_decay=self.weight_decay * factor**0.5, **batches)


SIZES: dict[Family, Sizes] = {
    "paper": Sizes(
        forward_pairs=64,
        backward_pairs=64,
        backward_weight=1.0,
        first_rate=3e-3,
        continued_rate=1e-3,
        tuning_rate=5e-4,
        recent_turns=2,
        anchor_pairs=48,
        matching_pairs=48,
        argmax_contexts=128,
        information_contexts=12,
        coherence_contexts=16,
        dialogues=8,
        dialogue_candidates=5,
        anchor_weight=0.5,
        copy_penalty=1.0,
        stock_penalty=2.0,
        validation_pairs=1000,
        validation_replies=200,
        validation_seconds=300,
    ),
    "chat": Sizes(
        forward_pairs=32,
        backward_pairs=8,
        backward_weight=0.4,
        first_rate=1e-3,
        continued_rate=4e-4,
        tuning_rate=1e-4,
        recent_turns=3,
        anchor_pairs=8,
        matching_pairs=96,
        argmax_contexts=8,
        information_contexts=3,
        coherence_contexts=4,
        dialogues=3,
        dialogue_candidates=4,
        anchor_weight=1.0,
        copy_penalty=10.0,
        stock_penalty=0.5,
        validation_pairs=64,
        validation_replies=16,
        validation_seconds=1800,
    ),
}
