"""cGAN, AIM (equation 1) and DAIM (equation 7) of Zhang et al. 2018.

Departures, with their reasons in docs/methods.md: far more likelihood weight, a warmer
soft-argmax with hard values, a baseline per context, a discriminator that keeps matching, and a
loss on loops.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from server.tokens import Ids
from training.data.batches import Direction, Pair, encode, encode_turns
from training.model import Model
from training.rollout import draw_samples
from training.stages import matching
from training.stages.aim_losses import gan_loss, information_loss, matching_loss
from training.stages.likelihood import likelihood_loss, teacher_forced
from training.stages.repetition import Penalties, repetition_loss
from training.stages.soft_decode import soft_decode
from training.stages.stage import Clock, Data, Learner, Metrics, Stage

INFORMATION_SAMPLES = 4
DISCRIMINATOR_RATE = 8e-4
TEMPERATURE = 0.5  # tau
LIKELIHOOD_WEIGHT = 1.0
MATCHING_WEIGHT = 0.3
PENALTIES = Penalties(loop=8.0)


@dataclass(frozen=True)
class Contest:
    """One direction's L_GAN, twice, so that each side's gradient has a graph of its own."""

    for_generator: Tensor
    for_discriminator: Tensor


class Cgan(Stage):
    """Equation 1 with lambda = 0."""

    time_share, step_share = 2.0, 3
    information_weight: ClassVar[float] = 0.0  # lambda
    directions: ClassVar[dict[Direction, float]] = {"forward": 1.0}

    def __init__(self, model: Model, data: Data, seed: int) -> None:
        super().__init__(model, data, seed)
        generators = nn.ModuleList([model.forward, model.backward])
        self.learners["generators"] = Learner(generators, self.sizes.tuning_rate)
        self.learn("discriminator", DISCRIMINATOR_RATE)

    def step(self, clock: Clock) -> Metrics:
        pool = self.draw(self.sizes.matching_pairs, clock)
        messages, replies = matching.embed_pairs(self.model, pool)
        mismatch = matching_loss(messages, replies, matching.TEMPERATURE)
        count = self.sizes.anchor_pairs
        pairs, messages, replies = pool[:count], messages[:count], replies[:count]
        examples = {way: encode(self.tokenizer, pairs, way) for way in self.model.policies}
        likelihood = torch.stack(
            [
                likelihood_loss(teacher_forced(policy, examples[way]))
                for way, policy in self.model.policies.items()
            ]
        ).sum()
        generators = LIKELIHOOD_WEIGHT * likelihood
        discriminator = MATCHING_WEIGHT * mismatch
        metrics = {"likelihood": likelihood.item(), "matching": mismatch.item()}

        for way, weight in self.directions.items():
            contest = self.contest(way, examples[way].prompts, messages, replies)
            generators = generators - weight * contest.for_generator
            discriminator = discriminator + weight * contest.for_discriminator
            metrics[f"{way}_gan"] = contest.for_generator.item()
            if self.information_weight:
                loss, bound = self.information(way, pairs[: self.sizes.information_contexts])
                generators = generators + weight * self.information_weight * loss
                metrics[f"{way}_information"] = bound

        loops = repetition_loss(self.model, self.argmax_contexts(clock), PENALTIES)
        generators = generators + loops
        metrics["repetition"] = loops.item()

        self.learners["generators"].descend(generators, clock)
        self.learners["discriminator"].descend(discriminator, clock)
        return metrics

    def contest(
        self, way: Direction, prompts: Sequence[Ids], messages: Tensor, replies: Tensor
    ) -> Contest:
        """Generate one side of each pair, and have the discriminator hold it to the true one."""
        judge, policy = self.model.discriminator, self.model.policies[way]
        side, given = (judge.replies, messages) if way == "forward" else (judge.messages, replies)
        ids, soft = soft_decode(
            policy,
            self.tokenizer,
            prompts,
            policy.draw_latent(len(prompts)),
            self.model.manifest.decoding.max_tokens,
            TEMPERATURE,
            judge.words.weight,
        )
        real = (messages * replies).sum(1)
        soft_fake = (judge.embed(side, ids, soft) * given.detach()).sum(1)
        hard_fake = (judge.embed(side, ids) * given).sum(1)
        return Contest(gan_loss(real.detach(), soft_fake), gan_loss(real, hard_fake))

    def information(self, way: Direction, pairs: Sequence[Pair]) -> tuple[Tensor, float]:
        """The loss for L_MI, and L_MI itself per token: how well a sample gives back its source."""
        tokenizer, forward, backward = self.tokenizer, self.model.forward, self.model.backward
        pairs = [pair for pair in pairs for _ in range(INFORMATION_SAMPLES)]
        samples = draw_samples(
            self.model.policies[way],
            tokenizer,
            encode(tokenizer, pairs, way).prompts,
            self.model.manifest.decoding.max_tokens,
        )
        if way == "forward":
            sources = encode_turns(tokenizer, [pair.message for pair in pairs])
            back = backward.logprobs([tokenizer.backward_prompt(t) for t in samples.texts], sources)
        else:
            sources = encode_turns(tokenizer, [pair.reply for pair in pairs])
            back = forward.logprobs([tokenizer.prompt([t]) for t in samples.texts], sources)
        loss = information_loss(
            samples.logprobs().sum(1).view(-1, INFORMATION_SAMPLES),
            back.sum(1).view(-1, INFORMATION_SAMPLES),
        )
        return loss, back.sum().item() / sum(map(len, sources))


class Aim(Cgan):
    """Equation 1: L_GAN + lambda L_MI."""

    information_weight = 0.2


class Daim(Aim):
    """Equation 7: the same again in mirror image, with q generating and p reconstructing."""

    time_share = 3.0
    directions: ClassVar[dict[Direction, float]] = {"forward": 1.0, "backward": 0.5}
