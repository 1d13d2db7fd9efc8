"""Teach a model which of its own replies make sense, by calibrating their likelihoods.

In neither paper. The loss is SLiC-HF's (Zhao et al. 2023), with a logistic in place of its hinge.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from training.data.batches import encode_turns
from training.data.preferences import Preference
from training.model import Model
from training.stages.likelihood import anchor_loss, likelihood_loss
from training.stages.stage import Clock, Data, Metrics, Stage

ANCHOR_PAIRS = 3
SHARPNESS = 0.5  # per nat between two replies
# Without this, good and bad replies would both sink, and unseen ones rise.
GOOD_WEIGHT = 0.3
ANCHOR_WEIGHT = 0.1


def ranking_loss(good: Tensor, bad: Tensor) -> Tensor:
    """Over every pair of a good reply's and a bad reply's summed log-probabilities."""
    return F.softplus(SHARPNESS * (bad[None] - good[:, None])).mean()


class Preferences(Stage):
    time_share, step_share = 2.0, 3

    def __init__(self, model: Model, data: Data, seed: int) -> None:
        super().__init__(model, data, seed)
        self.learn("forward", self.sizes.continued_rate)

    def batch(self, clock: Clock) -> list[Preference]:
        """Every context once per pass."""
        given, size = self.data.preferences, self.sizes.preference_contexts
        number, offset = divmod(clock.batch, -(-len(given) // size))
        order = np.random.default_rng([self.seed, number]).permutation(len(given)).tolist()
        return [given[i] for i in order[offset * size :][:size]]

    def step(self, clock: Clock) -> Metrics:
        batch, tokenizer = self.batch(clock), self.tokenizer
        groups = [(p.context, replies) for p in batch for replies in (p.good, p.bad)]
        prompts = [
            prompt for turns, texts in groups for prompt in [tokenizer.prompt(turns)] * len(texts)
        ]
        targets = encode_turns(tokenizer, [text for _, texts in groups for text in texts])
        logprobs = self.model.forward.logprobs(prompts, targets)
        parts = torch.split(logprobs, [len(texts) for _, texts in groups])
        pairs = [
            (good.sum(1), bad.sum(1)) for good, bad in zip(parts[::2], parts[1::2], strict=True)
        ]
        ranking = torch.stack([ranking_loss(*pair) for pair in pairs]).mean()
        loss = (
            ranking
            + GOOD_WEIGHT * likelihood_loss(torch.cat(parts[::2]))
            + ANCHOR_WEIGHT * anchor_loss(self.model, self.draw(ANCHOR_PAIRS, clock))
        )
        self.learners["forward"].descend(loss, clock)
        right = torch.stack([(good[:, None] > bad).float().mean() for good, bad in pairs]).mean()
        return {"ranking": ranking.item(), "ranked_right": right.item()}
