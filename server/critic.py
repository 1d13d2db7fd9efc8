"""A chat model's critic: a linear probe that tells which of its replies make sense.

Middle layers show that a reply is off far better than its likelihood does. Decoding has already
computed them, so the critic costs no pass of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from server.graph import Nodes
from server.tokens import Ids

CRITIC_FILE = "critic.safetensors"
MIDDLE = "middle"
# The layers whose input it reads, as shares of the backbone's. They are part of the bundle format.
DEPTHS = (5 / 8, 6 / 8)
# It learns from short replies. If every token counted, a long loop would outscore them all.
COUNTED_TOKENS = 32

# A row of middle states for each token of a reply, from where that token was predicted.
Trace = NDArray[np.float32]


class Traced(Protocol):
    def middle(self, state: Any) -> Trace:
        """The newest middle state of each row in decoding."""

    def trace(
        self, prompts: Sequence[Ids], targets: Sequence[Ids]
    ) -> tuple[NDArray[np.float32], list[Trace]]:
        """Each target's summed log-probability, and its trace."""


def features(trace: Trace) -> NDArray[np.float64]:
    """The mean state, the last state, the length, and a constant."""
    length = min(len(trace), COUNTED_TOKENS)
    return np.concatenate([trace.mean(0, dtype=np.float64), trace[-1], [length, 1]])


@dataclass(frozen=True)
class Critic:
    network: Traced
    weights: NDArray[np.float32]

    def rate(self, trace: Trace) -> float:
        """What to add to the reply's log-probability, in nats."""
        return float((features(trace) * self.weights).sum())


def expose_middle(model: onnx.ModelProto) -> None:
    """Give a Llama's graph one more output, as it loads."""
    layers = [
        node.output[0]
        for node in model.graph.node
        if any(name.endswith(".input_layernorm.weight") for name in node.input)
    ]
    nodes = Nodes(model.graph, "critic.")
    nodes.op("Concat", *(layers[int(depth * len(layers))] for depth in DEPTHS), axis=1)
    nodes.name_last(MIDDLE)
    model.graph.output.append(helper.make_tensor_value_info(MIDDLE, TensorProto.FLOAT, None))
