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
    words: Tensor,
) -> tuple[Tensor, Tensor]:
    """T~(S, Z): the argmax replies as padded ids [B, T], and as rows of `words` [B, T, E]."""
    penalty = torch.zeros(tokenizer.size, device=policy.device)
    penalty[torch.from_numpy(tokenizer.banned)] = -torch.inf
    rows = torch.arange(len(prompts), device=policy.device)
    ids = rows.new_full((len(prompts), max_tokens), PAD)
    vectors = []
    logprobs, state = policy.start(*policy.distinct(prompts), latent)
    for step in range(max_tokens):
        one_hots = soft_argmax(logprobs + penalty, temperature)
        ids[rows, step] = chosen = one_hots.argmax(1)
        read = one_hots @ words
        vectors.append(read.new_zeros(len(prompts), words.shape[1]).index_copy(0, rows, read))
        going = (chosen != tokenizer.end).nonzero().flatten()
        if not len(going) or step + 1 == max_tokens:
            break
        if len(going) < len(rows):
            rows, one_hots, *kept = (x.index_select(0, going) for x in (rows, one_hots, *state))
            state = tuple(kept)
        logprobs, state = policy.step(state, one_hots)
    return ids[:, : len(vectors)], torch.stack(vectors, 1)
