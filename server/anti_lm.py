"""MMI-antiLM (Li et al., NAACL 2016): steer a reply's opening away from what would suit anything.

A foil is a row that is fed the same tokens after a message that says nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from server.network import Floats
from server.tokens import Ids

EMPTY_MESSAGE = "..."
# The opening decides what a reply is about. Later, steering would only spoil its grammar.
STEERED_TOKENS = 5
# In nats: how far behind the best a token may be and still gain, and the most that counts.
PLAUSIBLE, LARGEST_LIFT = 3, 4


class AntiLM(NamedTuple):
    foils: Sequence[Ids]  # a prompt per row; a row's own prompt leaves it unsteered
    weight: float

    def steer(self, logprobs: Floats, foils: Floats) -> Floats:
        """Favour the tokens that the context makes likelier."""
        lift = np.clip(logprobs - foils, -LARGEST_LIFT, LARGEST_LIFT)
        # Otherwise a word that nobody would say could win, just for being rarer in the foil.
        lift[(logprobs < logprobs.max(1, keepdims=True) - PLAUSIBLE) & (lift > 0)] = 0
        return logprobs + np.float32(self.weight) * lift
