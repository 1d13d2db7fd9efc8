"""Trace a network into ONNX graphs that hold no weights.

The server hands each graph a network's half-precision tensors by name, so one set of graphs
serves the forward model, the backward model and the scorer.
"""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import onnx
import torch
from torch import Tensor, nn

from server.graph import NEXT, supplied_at_load
from server.manifest import Graph
from server.tokens import BEGIN, END, PAD
from training.networks import folded
from training.networks.recurrent import Recurrent

OPSET = 18
PREFIX = "network."
FREE_AXES = {
    "prompts": {0: "prompts", 1: "prompt_tokens"},
    "memory": {0: "rows", 1: "prompt_tokens"},
    "padding": {0: "rows", 2: "prompt_tokens"},
    "encodings": {0: "prompts"},
}


class Call(nn.Module):
    """Presents one use of a network as `forward`, which is all that the exporter traces."""

    def __init__(self, network: nn.Module, function: Callable[..., object]) -> None:
        super().__init__()
        self.network, self.function = network, function

    def forward(self, *inputs: Tensor) -> object:
        return self.function(*inputs)


def trace_graphs(network: Recurrent) -> dict[Graph, onnx.ModelProto]:
    prompts = torch.tensor([[5, 6, BEGIN, 7, END], [BEGIN, 8, END, PAD, PAD]])
    context = {
        "prompts": prompts,
        "owners": torch.tensor([0, 1, 1]),
        "latent": torch.zeros(3, network.latent_size),
    }
    encode, step = partial(folded.encode, network), partial(folded.step, network)
    with torch.no_grad():
        state = dict(zip((*network.state_names, "gates"), encode(**context), strict=True))

    def trace(
        function: Callable[..., object], inputs: dict[str, Tensor], *outputs: str
    ) -> onnx.ModelProto:
        return _trace(Call(network, function), inputs, outputs)

    changed = [NEXT + name for name in network.state_names[:2]]
    return {
        "encode": trace(encode, context, *state),
        "step": trace(step, {"tokens": torch.tensor([5, 8, 9]), **state}, "logprobs", *changed),
        "embed": trace(network.embed, {"prompts": prompts}, "encodings"),
    }


def _trace(call: Call, inputs: dict[str, Tensor], outputs: Sequence[str]) -> onnx.ModelProto:
    content = io.BytesIO()
    axes = {name: FREE_AXES.get(name, {0: "rows"}) for name in (*inputs, *outputs)}
    with warnings.catch_warnings():
        # They concern shapes and the exporter's age; the parity tests cover the shapes.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            call,
            tuple(inputs.values()),
            content,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=axes,
            opset_version=OPSET,
            export_params=False,
            do_constant_folding=False,
            dynamo=False,  # the newer exporter freezes an LSTM's length
        )
    return _with_external_weights(onnx.load_from_string(content.getvalue()))


def _with_external_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Turn each weight input into a half-precision placeholder and a cast, folded at load."""
    graph = model.graph
    used = {name for node in graph.node for name in node.input}
    for value in [value for value in graph.input if value.name.startswith(PREFIX)]:
        graph.input.remove(value)
        if value.name not in used:
            continue
        shape = [axis.dim_value for axis in value.type.tensor_type.shape.dim]
        weight = supplied_at_load(value.name.removeprefix(PREFIX), onnx.TensorProto.FLOAT16, shape)
        graph.initializer.append(weight)
        cast = onnx.helper.make_node("Cast", [weight.name], [value.name], to=onnx.TensorProto.FLOAT)
        graph.node.insert(0, cast)
    return model
