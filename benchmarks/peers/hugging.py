"""The chat family in transformers: `generate`, then one padded batch for each kind of score."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarks.peers.conversion import merged_llama
from benchmarks.peers.peer import Peer, as_draft, chat_peer, temperature
from server.decode import Draft
from server.network import Floats, Speaker
from server.noise import SHORTLIST
from server.reply import Key
from server.schemas import Sampling
from server.tokens import PAD, Ids, pad


class Transformers:
    def __init__(self, llama: Any) -> None:
        self._llama = llama

    @torch.inference_mode()
    def draw(
        self, speaker: Speaker, prompt: Ids, sampling: Sampling, keys: Sequence[Key]
    ) -> list[Draft]:
        torch.manual_seed(hash(keys[0]))
        end, llama = speaker.tokenizer.end, self._llama
        # Left alone, `generate` would read the prompt once for each candidate.
        cache = llama.model(torch.tensor([prompt[:-1]]), use_cache=True).cache
        cache.batch_repeat_interleave(len(keys))
        prompts = torch.tensor([prompt] * len(keys))
        made = llama.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            cache=cache,
            do_sample=True,
            top_k=SHORTLIST,
            temperature=temperature(speaker, len(keys)),
            min_new_tokens=1,
            max_new_tokens=speaker.decoding.max_tokens,
            eos_token_id=end,
            pad_token_id=end,
            return_dict_in_generate=True,
            output_logits=True,
        )
        replies = made.sequences[:, len(prompt) :]
        logprobs = torch.stack(made.logits, 1).log_softmax(-1).gather(2, replies[..., None])[..., 0]
        ended = (replies == end).cumsum(1) - (replies == end).long() > 0
        totals = logprobs.masked_fill(ended, 0).sum(1).tolist()
        pairs = zip(replies.tolist(), totals, strict=True)
        return [as_draft(speaker.tokenizer, tuple(ids), total) for ids, total in pairs]

    @torch.inference_mode()
    def score(self, prompts: Sequence[Ids], targets: Sequence[Ids]) -> Floats:
        pairs = list(zip(prompts, targets, strict=True))
        wanted = torch.from_numpy(pad([(PAD,) * (len(p) - 1) + t for p, t in pairs]))
        real = wanted != PAD
        logits = self._llama.lm_head(self._hidden([p + t[:-1] for p, t in pairs])[real]).float()
        chosen = logits.log_softmax(-1).gather(1, wanted[real][:, None])[:, 0]
        return torch.zeros(wanted.shape).masked_scatter(real, chosen).sum(1).numpy()

    @torch.inference_mode()
    def embed(self, prompts: Sequence[Ids]) -> Floats:
        rows = zip(self._hidden(prompts).float(), prompts, strict=True)
        return torch.stack([row[: len(prompt)].mean(0) for row, prompt in rows]).numpy()

    def _hidden(self, rows: Sequence[Ids]) -> torch.Tensor:
        tokens = torch.from_numpy(pad(rows)).clamp(min=0)  # nothing attends to padding on the right
        hidden: torch.Tensor = self._llama.model(tokens, use_cache=False).last_hidden_state
        return hidden


def open_peer(bundle: Path, threads: int, dtype: str) -> Peer:
    torch.set_num_threads(threads)
    return chat_peer(bundle, Transformers(merged_llama(bundle).to(getattr(torch, dtype))))
