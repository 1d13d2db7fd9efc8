"""The peer: `/respond`'s work as a plain batched loop in eager PyTorch.

It encodes the context once, steps all candidates together until the last one ends, and scores
the distinct ones in a batch. It shares our noise, so both sides produce the same replies.
"""

from collections.abc import Sequence

import numpy as np
import torch

from server.network import Speaker
from server.noise import NoiseVectors
from server.rerank import mmi_score
from training.model import Model


@torch.inference_mode()
def respond(
    model: Model, speaker: Speaker, turns: Sequence[str], seed: int, candidates: int
) -> list[str]:
    """Distinct replies, best first."""
    tokenizer, decoding, policy = model.tokenizer, model.manifest.decoding, model.forward
    context, _ = tokenizer.fit(turns)
    prompt = tokenizer.prompt(context)
    keys = [(seed, 0, index) for index in range(candidates)]
    noise = NoiseVectors(speaker, keys)

    rows = np.arange(candidates)
    ended, totals = np.zeros(candidates, dtype=bool), np.zeros(candidates)
    steps = []
    logprobs, state = policy.start(
        *policy.distinct([prompt] * candidates), torch.from_numpy(noise.latent)
    )
    for step in range(decoding.max_tokens):
        values = logprobs.numpy()
        values[:, tokenizer.banned] = -np.inf
        if step == 0:
            values[:, tokenizer.end] = -np.inf
        tokens = np.where(ended, tokenizer.end, noise.pick(values, rows, step))
        totals += np.where(ended, 0, values[rows, tokens])
        steps.append(tokens)
        ended |= tokens == tokenizer.end
        if ended.all():
            break
        logprobs, state = policy.step(state, torch.from_numpy(tokens))

    forward, unscored = {}, {}
    for ids, total in zip(np.stack(steps, 1).tolist(), totals.tolist(), strict=True):
        reply = tokenizer.text(ids)
        target = tokenizer.target(reply)
        forward[reply] = total
        # As in `/respond`, a score is that of the finished text, with Z at zero.
        if policy.latent_size or tuple(ids[: len(target)]) != target:
            unscored[reply] = target
    if unscored:
        scores = policy.logprobs([prompt] * len(unscored), list(unscored.values())).sum(1)
        forward.update(zip(unscored, scores.tolist(), strict=True))
    replies = list(forward)
    backward = model.backward.logprobs(
        [tokenizer.backward_prompt(reply) for reply in replies],
        [tokenizer.target(context[-1])] * len(replies),
    ).sum(1)
    ranks = {
        reply: mmi_score(reply, forward[reply], back, decoding)
        for reply, back in zip(replies, backward.tolist(), strict=True)
    }
    return sorted(replies, key=lambda reply: -ranks[reply])
