"""What the training loop needs from a stage."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from server.errors import RejoinderError
from training import ranks
from training.data.batches import Pair, sample_pairs
from training.data.preferences import Preference
from training.model import Model
from training.own_rewards import Reward

Metrics = dict[str, float]

WARMUP_STEPS = 200
WARMUP_SHARE = 0.05
DECAY_SHARE = 0.6


@dataclass(frozen=True)
class Data:
    train: list[Pair]
    validation: list[Pair]
    reward: Reward | None = None  # the user's own, which self-play adds
    preferences: Sequence[Preference] = ()


@dataclass(frozen=True)
class Clock:
    step: int
    progress: float  # through the stage, from 0 to 1

    @property
    def batch(self) -> int:
        """Which batch this rank takes."""
        return self.step * ranks.count() + ranks.rank()


class DivergedError(RejoinderError):
    """A loss or a gradient is no longer a number."""


class Learner:
    """One network's optimizer: AdamW with warm-up, a plateau, and linear decay."""

    def __init__(self, network: nn.Module, rate: float, weight_decay: float = 0.0) -> None:
        self._parameters = [p for p in network.parameters() if p.requires_grad]
        self._rate = rate
        groups: list[dict[str, object]] = [
            {"params": [p for p in self._parameters if p.ndim > 1], "weight_decay": weight_decay},
            {"params": [p for p in self._parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)

    def descend(self, loss: Tensor, clock: Clock) -> None:
        """Lower `loss` by moving this network, and no other that it passes through."""
        if not math.isfinite(total := sum(ranks.from_each(loss.item()))):
            raise DivergedError(f"the loss is {total}")
        with torch.autocast(loss.device.type, enabled=False):
            torch.autograd.backward(loss, inputs=self._parameters)
        ranks.average_gradients(self._parameters)
        if not nn.utils.clip_grad_norm_(self._parameters, 1.0).isfinite():
            raise DivergedError("a gradient is not finite")
        warmup = max((clock.step + 1) / WARMUP_STEPS, clock.progress / WARMUP_SHARE)
        for group in self.optimizer.param_groups:
            group["lr"] = self._rate * min(warmup, 1.0, (1 - clock.progress) / DECAY_SHARE)
        self.optimizer.step()
        self.optimizer.zero_grad()
        torch.clear_autocast_cache()  # it holds casts of the old weights


class Stage(ABC):
    """For exact resume, a stage keeps no changing state outside `model` and `learners`.

    The loop seeds PyTorch before every step.
    """

    # Of --minutes and of --steps, relative to a run's other stages. Steps differ widely in cost.
    time_share: ClassVar[float]
    step_share: ClassVar[float]
    step_limit: float = math.inf  # what it leaves of its share goes to later stages

    def __init__(self, model: Model, data: Data, seed: int) -> None:
        self.model, self.data, self.seed = model, data, seed
        self.tokenizer, self.sizes = model.tokenizer, model.sizes
        self.learners: dict[str, Learner] = {}

    def learn(self, part: str, rate: float, weight_decay: float = 0.0) -> None:
        self.learners[part] = Learner(self.model.part(part), rate, weight_decay)

    def draw(self, count: int, clock: Clock) -> list[Pair]:
        pairs = sample_pairs(self.data.train, count, [self.seed, clock.batch])
        return [pair.recent(self.sizes.recent_turns) for pair in pairs]

    def argmax_contexts(self, clock: Clock) -> list[Sequence[str]]:
        return [pair.context for pair in self.draw(self.sizes.argmax_contexts, clock)]

    @abstractmethod
    def step(self, clock: Clock) -> Metrics:
        """Update the model once."""
