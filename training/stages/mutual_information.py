"""The second stage of Li et al. 2016: policy gradient on coherence, r3.

Departures: an entropy bonus; a baseline that does not read the sample; a loss on repeats; and
likelihood throughout.
"""

from statistics import fmean

import torch

from server.rewards import rate_coherence
from training.data.batches import encode
from training.model import Model
from training.rollout import draw_samples
from training.stages.likelihood import anchor_loss, likelihood_loss
from training.stages.repetition import Penalties, repetition_loss
from training.stages.rl_losses import (
    baseline_loss,
    entropy_bonus,
    forced_tokens,
    policy_gradient_loss,
    siblings_mean,
)
from training.stages.stage import Clock, Data, Metrics, Stage

CANDIDATES = 4
BASELINE_RATE = 2e-3
LIKELIHOOD_WEIGHT = 0.5
PENALTIES = Penalties(loop=4.0, copy=0.5)


class MutualInformation(Stage):
    time_share, step_share = 1.5, 2

    def __init__(self, model: Model, data: Data, seed: int) -> None:
        super().__init__(model, data, seed)
        self._judge = model.judge()
        self.learn("forward", self.sizes.tuning_rate)
        self.learn("baseline", BASELINE_RATE)

    def step(self, clock: Clock) -> Metrics:
        policy, pool = self.model.forward, self.draw(self.sizes.anchor_pairs, clock)
        pairs = [pair for pair in pool[: self.sizes.coherence_contexts] for _ in range(CANDIDATES)]
        true = encode(self.tokenizer, pairs, "forward")
        forced = forced_tokens(clock.progress)
        samples = draw_samples(
            policy,
            self.tokenizer,
            true.prompts,
            self._judge.decoding.max_tokens,
            prefixes=[target[:forced] for target in true.targets],
        )
        rated = rate_coherence(self._judge, [pair.context for pair in pairs], samples.texts)
        bonus = entropy_bonus(*samples.text_logprobs(self.tokenizer))
        rewards = bonus + torch.tensor(rated, dtype=torch.float32, device=policy.device)
        with torch.no_grad():
            states = self.model.scorer.embed(policy.tensor(true.prompts))
        siblings = siblings_mean(rewards.view(-1, CANDIDATES)).flatten()
        predicted = self.model.part("baseline")(states, siblings)

        logprobs = samples.logprobs()
        repeats = repetition_loss(self.model, self.argmax_contexts(clock), PENALTIES)
        loss = (
            likelihood_loss(logprobs[:, :forced])
            + policy_gradient_loss(logprobs[:, forced:].sum(1), rewards - predicted)
            + LIKELIHOOD_WEIGHT * anchor_loss(self.model, pool)
            + repeats
        )
        error = baseline_loss(predicted, rewards)
        self.learners["forward"].descend(loss, clock)
        self.learners["baseline"].descend(error, clock)
        return {
            "reward": rewards.mean().item(),
            "coherence": fmean(rated),
            "entropy": bonus.mean().item(),
            "repetition": repeats.item(),
            "baseline_error": error.item(),
            "forced_tokens": forced,
        }
