"""The paper family as a batched loop in eager PyTorch.

It encodes the context once, steps all candidates together until the last one ends, and scores
the distinct ones in a batch. It shares our noise, so both sides draw the same replies.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from benchmarks.peers.peer import Peer, as_draft
from server.decode import Draft
from server.network import Speaker
from server.reply import Key, candidate_noise
from server.schemas import Sampling
from server.tokens import Ids
from training.model import Model


def open_peer(bundle: Path, threads: int, onednn: bool) -> Peer:
    torch.set_num_threads(threads)
    torch.backends.mkldnn.enabled = onednn  # type: ignore[assignment]
    model = Model.from_bundle(bundle, torch.device("cpu"))
    tokenizer, policy = model.tokenizer, model.forward

    @torch.inference_mode()
    def draw(speaker: Speaker, prompt: Ids, sampling: Sampling, keys: Sequence[Key]) -> list[Draft]:
        noise, rows = candidate_noise(speaker, sampling, keys), np.arange(len(keys))
        ended, totals, steps = np.zeros(len(keys), dtype=bool), np.zeros(len(keys)), []
        latent = torch.from_numpy(noise.latent)
        logprobs, state = policy.start(*policy.distinct([prompt] * len(keys)), latent)
        for step in range(speaker.decoding.max_tokens):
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

        replies = map(tuple, np.stack(steps, 1).tolist())
        found = dict(zip(replies, totals.tolist(), strict=True))
        drafts = [as_draft(tokenizer, ids, total) for ids, total in found.items()]
        if not policy.latent_size:
            return drafts
        # As in `/respond`, a score is that with Z at zero.
        scores = policy.logprobs([prompt] * len(drafts), [d.ids for d in drafts]).sum(1).tolist()
        return [as_draft(tokenizer, d.ids, score) for d, score in zip(drafts, scores, strict=True)]

    return Peer(model.speaker(), draw)
