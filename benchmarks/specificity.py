"""Whether a reply belongs to its own message, by a sentence embedder."""

from collections.abc import Sequence
from math import comb
from statistics import fmean

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoTokenizer

# Two unrelated models, so that the one which reports has had no say in the settings.
EMBEDDERS = {"test": "sentence-transformers/all-MiniLM-L6-v2", "validation": "intfloat/e5-small-v2"}
RIVALS = 9


def win_rate(cosines: NDArray[np.float32]) -> float:
    """How often a row's diagonal entry beats RIVALS random others: the mean over every draw."""
    beaten = (cosines < cosines.diagonal()[:, None]).sum(1)
    return fmean(comb(count, RIVALS) / comb(len(cosines) - 1, RIVALS) for count in beaten.tolist())


class Specificity:
    def __init__(self, split: str, messages: Sequence[str]) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(EMBEDDERS[split])
        self._model = AutoModel.from_pretrained(EMBEDDERS[split])
        self._known: dict[str, NDArray[np.float32]] = {}
        self._messages = self._embed(messages)

    def __call__(self, replies: Sequence[str]) -> float:
        return win_rate(self._embed(replies) @ self._messages.T)

    @torch.no_grad()
    def _embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        for text in set(texts) - set(self._known):
            tokens = self._tokenizer(text, truncation=True, return_tensors="pt")
            mean = self._model(**tokens).last_hidden_state[0].mean(0)
            self._known[text] = (mean / mean.norm()).numpy()
        return np.stack([self._known[text] for text in texts])
