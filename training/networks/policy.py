"""The interface that every objective is written against."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from server.tokens import Ids, pad, pad_distinct

State = tuple[Tensor, ...]  # each has one entry per row along its first axis


class Policy(nn.Module, ABC):
    """A distribution over turns given a prompt. Token tensors are padded on the right with PAD.

    `prompts` is [P, S], and `owners` [B] says which prompt each row answers, so a prompt that
    several rows share is encoded once. `latent` is the paper's Z, [B, latent_size].
    """

    latent_size = 0
    embed_size: int

    @abstractmethod
    def start(self, prompts: Tensor, owners: Tensor, latent: Tensor) -> tuple[Tensor, State]:
        """Log-probabilities of the first token, [B, V], and the state after it."""

    @abstractmethod
    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """The same for the next token. `tokens` is hard ids [B] or soft one-hots [B, V]."""

    @abstractmethod
    def score(self, prompts: Tensor, owners: Tensor, latent: Tensor, targets: Tensor) -> Tensor:
        """The log-probability of each target token, [B, T]; 0 at padding."""

    @abstractmethod
    def embed(self, prompts: Tensor) -> Tensor:
        """One vector per prompt, [P, embed_size]."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def pretrained_words(self) -> Tensor | None:
        """Fixed word vectors [V, *] that other networks may build on."""
        return None

    def frozen(self) -> Self:
        """A copy that training leaves alone."""
        return copy.deepcopy(self).requires_grad_(False)

    def tensor(self, rows: Sequence[Ids]) -> Tensor:
        return torch.from_numpy(pad(rows)).to(self.device)

    def distinct(self, prompts: Sequence[Ids]) -> tuple[Tensor, Tensor]:
        padded, owners = (torch.from_numpy(x).to(self.device) for x in pad_distinct(prompts))
        return padded, owners

    def draw_latent(self, rows: int) -> Tensor:
        return torch.randn(rows, self.latent_size, device=self.device)

    def logprobs(
        self, prompts: Sequence[Ids], targets: Sequence[Ids], latent: Tensor | None = None
    ) -> Tensor:
        """`score` for lists of ids. Without `latent`, Z is at its mean of zero."""
        if latent is None:
            latent = torch.zeros(len(prompts), self.latent_size, device=self.device)
        return self.score(*self.distinct(prompts), latent, self.tensor(targets))
