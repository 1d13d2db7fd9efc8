"""Maximum likelihood for the forward and backward models: seq2seq, and every method's start."""

from torch import Tensor

from training.data.batches import Examples, Passes, encode
from training.model import Model
from training.networks.policy import Policy
from training.stages.stage import Clock, Data, Metrics, Stage

BATCH = 64
RATE_FROM_SCRATCH = 3e-3
RATE_CONTINUED = 1e-3
WEIGHT_DECAY = 0.05
# Batches are grouped by length, so dividing by a batch's own token count would favour short turns.
TYPICAL_TOKENS = 16


def likelihood_loss(logprobs: Tensor) -> Tensor:
    """-E log p(T | S), from token log-probabilities [B, T], scaled to a typical turn's tokens."""
    return -logprobs.sum(1).mean() / TYPICAL_TOKENS


def teacher_forced(policy: Policy, examples: Examples) -> Tensor:
    """Token log-probabilities of the true targets, under a fresh Z."""
    latent = policy.draw_latent(len(examples.prompts))
    return policy.logprobs(examples.prompts, examples.targets, latent)


class Likelihood(Stage):
    time_share, step_share = 6.0, 30

    def __init__(self, model: Model, data: Data, seed: int) -> None:
        super().__init__(model, data, seed)
        # Rewards should come from the model that this stage leaves, not from an older one.
        model.parts.pop("scorer", None)
        self._passes = {way: Passes(data.train, way, BATCH, seed) for way in model.policies}
        for way in model.policies:
            rate = RATE_CONTINUED if model.manifest.training else RATE_FROM_SCRATCH
            self.learn(way, rate, WEIGHT_DECAY)

    def step(self, clock: Clock) -> Metrics:
        metrics = {}
        for way, policy in self.model.policies.items():
            examples = encode(self.tokenizer, self._passes[way].batch(clock.step), way)
            logprobs = teacher_forced(policy, examples)
            self.learners[way].descend(likelihood_loss(logprobs), clock)
            metrics[f"{way}_nll"] = -logprobs.sum().item() / sum(map(len, examples.targets))
        return metrics
