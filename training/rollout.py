"""Lets the server's decode and self-play loops run on PyTorch networks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from server.decode import decode
from server.network import Floats, Ints
from server.tokens import Ids, Tokenizer
from training.networks.policy import Policy, State


def _array(tensor: Tensor) -> Floats:
    return tensor.float().cpu().numpy()


class TorchNetwork:
    """A `server.network.Network`. Gradients come later, from rescoring what it produced."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._device = policy.device
        self.latent_size = policy.latent_size

    @torch.no_grad()
    def start(self, prompts: Sequence[Ids], latent: Floats) -> tuple[Floats, State]:
        noise = torch.from_numpy(latent).to(self._device)
        logprobs, state = self._policy.start(*self._policy.distinct(prompts), noise)
        return _array(logprobs), state

    @torch.no_grad()
    def step(self, state: State, tokens: Ints) -> tuple[Floats, State]:
        logprobs, state = self._policy.step(state, torch.from_numpy(tokens).to(self._device))
        return _array(logprobs), state

    def keep(self, state: State, rows: Ints) -> State:
        index = torch.from_numpy(rows).to(self._device)
        return tuple(part.index_select(0, index) for part in state)

    @torch.no_grad()
    def score(self, prompts: Sequence[Ids], targets: Sequence[Ids]) -> Floats:
        return _array(self._policy.logprobs(prompts, targets).sum(1))

    @torch.no_grad()
    def embed(self, prompts: Sequence[Ids]) -> Floats:
        return _array(self._policy.embed(self._policy.tensor(prompts)))


def sample_tokens(logprobs: Tensor) -> Tensor:
    """One exact draw per row, by inverting the cumulative distribution."""
    cumulative = (logprobs - logprobs.amax(1, keepdim=True)).exp().cumsum(1)
    total = cumulative[:, -1:]
    points = (1 - torch.rand_like(total)) * total  # never 0, which a banned token would match
    return torch.searchsorted(cumulative, points).flatten()


class TrueSamples:
    """A `server.noise.Noise` for REINFORCE, which is biased by anything but exact samples.

    Row i begins with `prefixes[i]`, if those are given. With `argmax_every`, the rows whose number
    is a multiple of it take the likeliest token instead.
    """

    def __init__(
        self, rows: int, latent_size: int, prefixes: Sequence[Ids] = (), argmax_every: int = 0
    ) -> None:
        self.latent = _array(torch.randn(rows, latent_size))
        self._prefixes = prefixes
        self._argmax = np.zeros(rows, dtype=bool)
        if argmax_every:
            self._argmax[::argmax_every] = True

    def pick(self, logprobs: Floats, rows: Ints, step: int) -> Ints:
        tokens: Ints = logprobs.argmax(1)
        drawn = ~self._argmax[rows]
        tokens[drawn] = sample_tokens(torch.from_numpy(logprobs[drawn])).numpy()
        if self._prefixes:
            for place, row in enumerate(rows):
                if step < len(self._prefixes[row]):
                    tokens[place] = self._prefixes[row][step]
        return tokens


@dataclass(frozen=True)
class Samples:
    policy: Policy
    prompts: Sequence[Ids]
    latent: Tensor
    ids: list[Ids]
    texts: list[str]

    def take(self, rows: list[int]) -> Samples:
        return Samples(
            self.policy,
            [self.prompts[row] for row in rows],
            self.latent[rows],
            [self.ids[row] for row in rows],
            [self.texts[row] for row in rows],
        )

    def logprobs(self) -> Tensor:
        """Of the sampled tokens, [B, T], with gradients."""
        return self.policy.logprobs(self.prompts, self.ids, self.latent)

    @torch.no_grad()
    def text_logprobs(self, tokenizer: Tokenizer) -> tuple[Tensor, Tensor]:
        """The same for the texts, tokenized as the rewards read them; and their lengths [B]."""
        targets = [tokenizer.target(text) for text in self.texts]
        lengths = torch.tensor([len(target) for target in targets], device=self.policy.device)
        return self.policy.logprobs(self.prompts, targets), lengths


def draw_samples(
    policy: Policy,
    tokenizer: Tokenizer,
    prompts: Sequence[Ids],
    max_tokens: int,
    prefixes: Sequence[Ids] = (),
    argmax_every: int = 0,
) -> Samples:
    noise = TrueSamples(len(prompts), policy.latent_size, prefixes, argmax_every)
    drafts = decode(TorchNetwork(policy), tokenizer, prompts, noise, max_tokens)
    latent = torch.from_numpy(noise.latent).to(policy.device)
    return Samples(policy, prompts, latent, [d.ids for d in drafts], [d.text for d in drafts])
