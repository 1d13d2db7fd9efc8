"""Decoding that gradients pass through (Zhang et al. 2018, equation 4)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from server.tokens import PAD, Ids, Tokenizer
from training.networks.policy import Policy
from training.stages.aim_losses import soft_argmax


def soft_decode(
    policy: Policy,
    tokenizer: Tokenizer,
    prompts: Sequence[Ids],
    latent: Tensor,
    max_tokens: int,
    temperature: float,
) -> tuple[Tensor, Tensor]:
    """T~(S, Z): the argmax replies as padded ids [B, T], and as one-hots [B, T, V]."""
    penalty = torch.zeros(tokenizer.size, device=policy.device)
    penalty[torch.from_numpy(tokenizer.banned)] = -torch.inf
    ended = torch.zeros(len(prompts), dtype=torch.bool, device=policy.device)
    ids, one_hots = [], []
    logprobs, state = policy.start(*policy.distinct(prompts), latent)
    while True:
        one_hots.append(soft_argmax(logprobs + penalty, temperature))
        ids.append(one_hots[-1].argmax(1).masked_fill(ended, PAD))
        ended = ended | (ids[-1] == tokenizer.end)
        if ended.all() or len(ids) == max_tokens:
            return torch.stack(ids, 1), torch.stack(one_hots, 1)
        logprobs, state = policy.step(state, one_hots[-1])
