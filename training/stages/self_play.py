"""The third stage of Li et al. 2016: two agents talk, and maximise their summed future reward.

Departures: of each step's candidates only one is answered, so cost is linear in turns; later turns
count for less; an entropy bonus; penalties for repeats; and likelihood throughout.
"""

from collections.abc import Sequence
from functools import partial
from itertools import batched
from statistics import fmean

import numpy as np
import torch

from server.rewards import rate, rate_ease
from server.selfplay import Dialogue, self_play
from training.data.batches import Pair
from training.model import Model
from training.rollout import Samples, draw_samples
from training.stages.likelihood import anchor_loss
from training.stages.repetition import Penalties, repetition_loss
from training.stages.rl_losses import (
    dialogue_bonus,
    dialogue_turns,
    entropy_bonus,
    policy_gradient_loss,
    self_play_advantages,
    staleness,
)
from training.stages.stage import Clock, Data, Metrics, Stage

STALENESS_WEIGHT = 2.0
LOOP_PENALTY = 8.0
# At 1, the noise in later turns' rewards drowns the turn's own, and undoes the MI stage.
FUTURE_WEIGHT = 0.2


class SelfPlay(Stage):
    time_share, step_share = 2.5, 3

    def __init__(self, model: Model, data: Data, seed: int) -> None:
        super().__init__(model, data, seed)
        self._judge = model.judge()
        self.learn("forward", self.sizes.tuning_rate)

    def openings(self, pairs: Sequence[Pair]) -> list[Dialogue]:
        """The messages least likely to draw a dull reply."""
        ease = rate_ease(self._judge, [pair.message for pair in pairs])
        best = np.argsort(-ease, kind="stable")[: self.sizes.dialogues]
        return [(pairs[i].message,) for i in best]

    def step(self, clock: Clock) -> Metrics:
        policy, pairs = self.model.forward, self.draw(self.sizes.anchor_pairs, clock)
        width, terms = self.sizes.dialogue_candidates, self._judge.rewards
        drawn: list[Samples] = []
        answered: list[Dialogue] = []

        def propose(_: int, dialogues: Sequence[Dialogue]) -> list[list[str]]:
            prompts = [p for d in dialogues for p in [self.tokenizer.prompt(d)] * width]
            limit = self._judge.decoding.max_tokens
            samples = draw_samples(policy, self.tokenizer, prompts, limit, argmax_every=width)
            drawn.append(samples)
            answered.extend(dialogues)
            return list(map(list, batched(samples.texts, width, strict=True)))

        # Rewards are mostly negative, so a dialogue that could end early would be paid to.
        turns = dialogue_turns(clock.progress)
        rating = partial(rate, self._judge)
        play = list(self_play(self.openings(pairs), propose, rating, turns, stop_early=False))
        totals = [[[r.total for r in move.rewards] for move in moves] for moves in play]
        rewards = torch.tensor(totals, device=policy.device)

        logprobs = torch.stack([samples.logprobs().sum(1) for samples in drawn]).view_as(rewards)
        bonus = torch.stack([entropy_bonus(*s.text_logprobs(self.tokenizer)) for s in drawn])
        rewards = rewards + terms.coherence * dialogue_bonus(bonus.view_as(rewards))
        texts = [text for samples in drawn for text in samples.texts]
        said = [(answered[row // width], text) for row, text in enumerate(texts)]
        stale = [staleness(context, text, terms.dull_replies) for context, text in said]
        rewards -= STALENESS_WEIGHT * rewards.new_tensor(stale).view_as(rewards)
        own = {}
        if self.data.reward:
            values = [self.data.reward(context, text) for context, text in said]
            rewards += rewards.new_tensor(values).view_as(rewards)
            own["own_reward"] = fmean(values)
        loss = policy_gradient_loss(logprobs, self_play_advantages(rewards, FUTURE_WEIGHT))
        contexts = [*answered, *self.argmax_contexts(clock)]
        penalties = Penalties(LOOP_PENALTY, self.sizes.copy_penalty, self.sizes.stock_penalty)
        repeats = repetition_loss(self.model, contexts, penalties)
        anchor = self.sizes.anchor_weight * anchor_loss(self.model, pairs)
        self.learners["forward"].descend(loss + repeats + anchor, clock)

        rated = [r for moves in play for move in moves for r in move.rewards]
        return {
            "reward": rewards.mean().item(),
            "ease": fmean(r.ease for r in rated),
            "flow": fmean(r.flow for r in rated if r.flow is not None),
            "coherence": fmean(r.coherence for r in rated),
            "entropy": bonus.mean().item(),
            "staleness": fmean(stale),
            "repetition": repeats.item(),
            "turns": turns,
            **own,
        }
