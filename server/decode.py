"""The decode loop. Serving, validation and training rollouts all go through it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from server.anti_lm import STEERED_TOKENS, AntiLM
from server.critic import Trace
from server.network import Network
from server.noise import Noise
from server.tokens import Ids, Tokenizer


@dataclass(frozen=True)
class Draft:
    text: str
    ids: Ids  # with the end token, unless `max_tokens` came first
    logprob: float  # of `ids`
    finished: bool
    trace: Trace | None = field(default=None, compare=False)


def decode(
    network: Network,
    tokenizer: Tokenizer,
    prompts: Sequence[Ids],
    noise: Noise,
    max_tokens: int,
    *,
    score_at_zero: bool = False,
    watch: Callable[[Any], Trace] | None = None,
    anti_lm: AntiLM | None = None,
) -> list[Draft]:
    """One reply per prompt, all stepped as one batch that shrinks as they end.

    With `score_at_zero`, log-probabilities are those at Z = 0. They come from twin rows that are
    fed the same tokens, which costs less than a second pass. `anti_lm`'s foils are further such
    rows, and change no log-probability. `watch` reads the traces.
    """
    twins = int(score_at_zero and noise.latent.any())
    count = len(prompts)
    tokens = np.zeros((count, max_tokens), dtype=np.int64)
    lengths = np.full(count, max_tokens)
    totals = np.zeros(count)
    traces: list[list[Trace]] = [[] for _ in prompts]
    rows = silent = np.arange(count)
    # The batch is blocks of equal size: the replies, any twins, and any foils.
    starts = [(prompts, noise.latent), *[(prompts, 0 * noise.latent)] * twins]
    if anti_lm:
        starts.append((anti_lm.foils, noise.latent))
    blocks, (read, latents) = len(starts), zip(*starts, strict=True)
    batch, state = network.start(list(chain(*read)), np.concatenate(latents))
    for step in range(max_tokens):
        parts = batch.reshape(blocks, len(rows), -1)
        logprobs, scored = parts[0], parts[twins]
        logprobs[:, tokenizer.banned] = -np.inf
        # A reply must show something. Its first token may be a bare space; its second not.
        if step < 2:
            logprobs[silent, tokenizer.end] = -np.inf
            if step == 1 or max_tokens == 1:
                logprobs[np.ix_(silent, tokenizer.blank)] = -np.inf
        if anti_lm and step < STEERED_TOKENS:
            logprobs = anti_lm.steer(logprobs, parts[-1])
        chosen = noise.pick(logprobs, rows, step)
        if step == 0:
            silent = np.flatnonzero((chosen[:, None] == tokenizer.blank).any(1))
        tokens[rows, step] = chosen
        totals[rows] += scored[np.arange(len(rows)), chosen]
        if watch:
            for row, seen in zip(rows, watch(state)[: len(rows)], strict=True):
                traces[row].append(seen)

        if step + 1 == STEERED_TOKENS:
            blocks = 1 + twins
        if tokenizer.end in chosen.tolist() or blocks < len(parts):
            going = np.flatnonzero(chosen != tokenizer.end)
            lengths[rows[chosen == tokenizer.end]] = step + 1
            kept = np.concatenate([going + block * len(rows) for block in range(blocks)])
            rows, chosen, state = rows[going], chosen[going], network.keep(state, kept)
        if not len(rows) or step + 1 == max_tokens:
            break
        batch, state = network.step(state, np.concatenate([chosen] * blocks))

    replies = [tuple(row[:length].tolist()) for row, length in zip(tokens, lengths, strict=True)]
    return [
        Draft(
            tokenizer.text(ids),
            ids,
            total,
            ids[-1] == tokenizer.end,
            np.stack(trace) if trace else None,
        )
        for ids, total, trace in zip(replies, totals.tolist(), traces, strict=True)
    ]
