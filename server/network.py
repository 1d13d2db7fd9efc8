"""What decoding, reranking and self-play need from a model, in ONNX Runtime or in PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from server.critic import Critic
from server.manifest import Decoding, RewardTerms
from server.tokens import Ids, Tokenizer

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Arrays = dict[str, NDArray[Any]]


class Network(Protocol):
    """One direction of a model. Equal prompts in one call are encoded once."""

    @property
    def latent_size(self) -> int:
        """The length of the paper's Z; 0 for a network that takes none."""

    def start(self, prompts: Sequence[Ids], latent: Floats) -> tuple[Floats, Any]:
        """First-token log-probabilities, a row per prompt, and an opaque state."""

    def step(self, state: Any, tokens: Ints) -> tuple[Floats, Any]:
        """The same for the token after `tokens`."""

    def keep(self, state: Any, rows: Ints) -> Any:
        """The state of these rows alone."""

    def score(self, prompts: Sequence[Ids], targets: Sequence[Ids]) -> Floats:
        """The summed log-probability of each target, with Z at zero."""

    def embed(self, prompts: Sequence[Ids]) -> Floats: ...


@dataclass(frozen=True)
class Speaker:
    tokenizer: Tokenizer
    forward: Network  # p(reply | context), which does the talking
    backward: Network  # q(message | reply)
    scorer: Network  # the frozen forward model that rewards come from
    backward_scorer: Network  # and the frozen backward one
    decoding: Decoding
    rewards: RewardTerms
    critic: Critic | None = None

    def without_logit_noise(self) -> Self:
        """With only the papers' own noise, which is how to see what training changed."""
        return replace(self, decoding=self.decoding.model_copy(update={"logit_noise": 0.0}))
