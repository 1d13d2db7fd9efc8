"""Maximum likelihood for the forward and backward models: seq2seq, and every method's start."""

from collections.abc import Sequence

import torch
from torch import Tensor

from training.data.batches import Direction, Examples, Pair, Passes, Threads, encode
from training.model import Model
from training.networks.policy import Policy
from training.stages.stage import Clock, Data, Metrics, Stage

# Batches are grouped by length, so dividing by a batch's own token count would favour short turns.
TYPICAL_TOKENS = 16


def likelihood_loss(logprobs: Tensor) -> Tensor:
    """-E log p(T | S), from token log-probabilities [B, T], scaled to a typical turn's tokens."""
    return -logprobs.sum(1).mean() / TYPICAL_TOKENS


def teacher_forced(policy: Policy, examples: Examples) -> Tensor:
    """Token log-probabilities of the true targets, under a fresh Z."""
    latent = policy.draw_latent(len(examples.prompts))
    return policy.logprobs(examples.prompts, examples.targets, latent)


def anchor_loss(model: Model, pairs: Sequence[Pair]) -> Tensor:
    """The likelihood of true pairs, in every direction that the forward network serves."""
    losses = [
        likelihood_loss(teacher_forced(model.policies[way], encode(model.tokenizer, pairs, way)))
        for way in model.directions("forward")
    ]
    return torch.stack(losses).sum()


class Likelihood(Stage):
    time_share, step_share = 6.0, 30

    def __init__(self, model: Model, data: Data, seed: int) -> None:
        super().__init__(model, data, seed)
        # Rewards should come from the model that this stage leaves, not from an older one.
        model.parts.pop("scorer", None)
        sizes = self.sizes
        self._batches: dict[Direction, Passes | Threads] = {
            "forward": Threads(data.train, sizes.forward_pairs, seed)
            if model.backbone
            else Passes(data.train, "forward", sizes.forward_pairs, seed),
            "backward": Passes(data.train, "backward", sizes.backward_pairs, seed),
        }
        self._weights = {"forward": 1.0, "backward": sizes.backward_weight}
        rate = sizes.continued_rate if model.manifest.training else sizes.first_rate
        for part in filter(model.directions, model.parts):
            self.learn(part, rate, sizes.weight_decay)

    def step(self, clock: Clock) -> Metrics:
        metrics = {}
        for part, learner in self.learners.items():
            losses = []
            for way in self.model.directions(part):
                examples = encode(self.tokenizer, self._batches[way].batch(clock.batch), way)
                logprobs = teacher_forced(self.model.policies[way], examples)
                losses.append(self._weights[way] * likelihood_loss(logprobs))
                metrics[f"{way}_nll"] = -logprobs.sum().item() / sum(map(len, examples.targets))
            learner.descend(torch.stack(losses).sum(), clock)
        return metrics
