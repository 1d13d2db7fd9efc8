"""Unlikelihood training against repeats (Welleck et al. 2019; Li et al. 2020).

In neither paper. Argmax replies loop and copy, but samples hardly ever do, so no reward reaches it.
"""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from server.network import Floats
from server.tokens import Ids
from training.model import Model
from training.rollout import draw_samples

LOOP_RUN = 3  # tokens in a row that count as said before, within a reply
BORROWED_RUN = 4  # and from elsewhere
NEARLY_SURE = 1 - 1e-4


@dataclass(frozen=True)
class Penalties:
    """Loss weights for a token that repeats something."""

    loop: float  # its own reply
    copy: float = 0.0  # the prompt
    stock: float = 0.0  # a reply to another prompt


def _runs(tokens: Ids, length: int) -> list[Ids]:
    return [tokens[start : start + length] for start in range(len(tokens) - length + 1)]


def _loops(reply: Ids) -> Iterator[slice]:
    runs = _runs(reply, LOOP_RUN)
    return (slice(i, i + LOOP_RUN) for i, run in enumerate(runs) if run in runs[:i])


def _borrowed(reply: Ids, source: Container[Ids]) -> Iterator[slice]:
    runs = _runs(reply, BORROWED_RUN)
    return (slice(i, i + BORROWED_RUN) for i, run in enumerate(runs) if run in source)


def repeat_weights(prompts: Sequence[Ids], replies: Sequence[Ids], penalties: Penalties) -> Floats:
    """The largest penalty that each token earns, [B, T]."""
    users = Counter(run for reply in replies for run in set(_runs(reply, BORROWED_RUN)))
    stock = {run for run, count in users.items() if count > 1}
    weights = np.zeros((len(replies), max(map(len, replies))), dtype=np.float32)
    for line, prompt, reply in zip(weights, prompts, replies, strict=True):
        for penalty, spans in (
            (penalties.loop, _loops(reply)),
            (penalties.copy, _borrowed(reply, set(_runs(prompt, BORROWED_RUN)))),
            (penalties.stock, _borrowed(reply, stock)),
        ):
            for span in spans:
                line[span] = np.maximum(line[span], penalty)
    return weights


def unlikelihood(logprobs: Tensor) -> Tensor:
    """-log(1 - p). It pushes hardest on the surest tokens, and leaves unlikely ones alone."""
    return -torch.log1p(-NEARLY_SURE * logprobs.exp())


def repetition_loss(
    model: Model, contexts: Sequence[Sequence[str]], penalties: Penalties
) -> Tensor:
    """The weighted unlikelihood of the repeats in each context's argmax reply, per reply."""
    prompts = list(dict.fromkeys(map(model.tokenizer.prompt, contexts)))
    limit = model.manifest.decoding.max_tokens
    replies = draw_samples(model.forward, model.tokenizer, prompts, limit, argmax_every=1)
    weights = torch.from_numpy(repeat_weights(prompts, replies.ids, penalties)).to(model.device)
    if not (rows := weights.any(1).nonzero().flatten().tolist()):
        return weights.sum()
    losses = unlikelihood(replies.take(rows).logprobs())
    return (weights[rows, : losses.shape[1]] * losses).sum() / len(prompts)
