"""The noise vector Z: Gaussian, and the only source of randomness in a reply.

The CNN-LSTM adds Z's first values to its encoder's output, as in the paper. Likelihood training
teaches a decoder to ignore that, so we depart from the paper: every model also reads the rest of
Z as Gumbel noise on its best logits.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from server.network import Floats, Ints, Speaker

SHORTLIST = 32
SURELY_LISTED = -math.log(SHORTLIST)
# At step s, token t gets value (t + STRIDE s) mod GUMBELS.
GUMBELS, STRIDE = 509, 197


class Noise(Protocol):
    latent: Floats  # a row per candidate

    def pick(self, logprobs: Floats, rows: Ints, step: int) -> Ints:
        """The next token of each unfinished candidate; `rows` says which those are."""


class NoiseVectors:
    """One vector per key. A candidate depends on its own key alone, not on its neighbours."""

    def __init__(
        self, speaker: Speaker, keys: Sequence[Sequence[int]], scales: float | Sequence[float] = 1
    ) -> None:
        scale = np.array(scales, dtype=np.float32).reshape(-1, 1)
        size, levels = speaker.forward.latent_size, speaker.decoding
        z = np.empty((len(keys), size + 2 * GUMBELS), dtype=np.float32)
        for row, key in zip(z, keys, strict=True):
            np.random.default_rng(key).standard_normal(out=row, dtype=np.float32)
        self.latent = scale * levels.latent_noise * z[:, :size]
        # Half the squared length of two Gaussians is exponential, and minus its log is Gumbel.
        squares = np.square(z[:, size:])
        gumbels = -np.log((squares[:, :GUMBELS] + squares[:, GUMBELS:]) / 2 + 1e-30)
        copies = speaker.tokenizer.size // GUMBELS + 2
        self._gumbels = np.tile(scale * levels.logit_noise * gumbels, copies)

    def pick(self, logprobs: Floats, rows: Ints, step: int) -> Ints:
        shift = step * STRIDE % GUMBELS
        noisy = self._gumbels[rows, shift : shift + logprobs.shape[1]]
        noisy += logprobs
        tokens: Ints = noisy.argmax(1)
        # Finding the shortlist is slow, and needless when a winner is too likely to be outside it.
        for row, winner in enumerate(logprobs[np.arange(len(rows)), tokens].tolist()):
            own = logprobs[row]
            if winner < SURELY_LISTED and np.count_nonzero(own > winner) >= SHORTLIST:
                listed = np.flatnonzero(own >= np.partition(own, -SHORTLIST)[-SHORTLIST])
                tokens[row] = listed[noisy[row, listed].argmax()]
        return tokens
