"""Write a Llama as one ONNX graph that holds no weights.

Tracing transformers takes minutes and leaves attention in pieces. This takes no time, and the
parity tests hold it to transformers' own layers.

    words [N, H], positions [N], visible [N, cached + N], nodes [M], each layer's cache
        -> logprobs [M, V] at `nodes`, hidden [N, H], the caches with the N tokens added
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from server.chat_network import CACHE
from server.chat_weights import JOIN, WORD_VECTORS
from server.graph import NEXT, Nodes, as_model, supplied_at_load


class Builder(Nodes):
    def __init__(self, config: LlamaConfig) -> None:
        super().__init__(helper.make_graph([], "llama", [], []))
        self.config = config

    def input(self, name: str, kind: int, *shape: int | str) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, value: str) -> None:
        self.op("Identity", value)
        self.name_last(name)
        self.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))

    def weight(self, name: str, *shape: int) -> str:
        self.graph.initializer.append(supplied_at_load(name, TensorProto.FLOAT, shape))
        return name

    def norm(self, x: str, layer: str) -> str:
        scale = self.weight(f"{layer}.weight", self.config.hidden_size)
        return self.op("RMSNormalization", x, scale, epsilon=self.config.rms_norm_eps)

    def project(self, x: str, width: int, layers: dict[str, int], *, bias: bool) -> list[str]:
        """The outputs of several linear layers, given by name and size, from one product."""
        total = sum(layers.values())
        parameters = [self.weight(JOIN.join(f"{name}.weight" for name in layers), total, width)]
        if bias:
            parameters.append(self.weight(JOIN.join(f"{name}.bias" for name in layers), total))
        y = self.op("Gemm", x, *parameters, transB=1)
        if len(layers) == 1:
            return [y]
        return self.ops("Split", (y, self.constant(list(layers.values()))), len(layers), axis=1)


def _attention(b: Builder, x: str, layer: int, rotation: list[str], visible: str) -> str:
    config, name, first = b.config, f"model.layers.{layer}.self_attn", b.constant([0])
    heads, shared, size = config.num_attention_heads, config.num_key_value_heads, config.head_dim
    assert shared is not None  # the config fills both in
    assert size is not None
    counts = {"q": heads, "k": shared, "v": shared}
    layers = {f"{name}.{kind}_proj": count * size for kind, count in counts.items()}
    projected = b.project(x, config.hidden_size, layers, bias=config.attention_bias)
    q, k, v = (b.op("Unsqueeze", part, first) for part in projected)
    q = b.op("RotaryEmbedding", q, *rotation, num_heads=heads)
    k = b.op("RotaryEmbedding", k, *rotation, num_heads=shared)
    past = [
        b.input(f"{CACHE}{layer}_{kind}", TensorProto.FLOAT, 1, shared, "cached", size)
        for kind in ("keys", "values")
    ]
    mixed, *present = b.ops(
        "Attention", (q, k, v, visible, *past), 3, q_num_heads=heads, kv_num_heads=shared
    )
    for before, after in zip(past, present, strict=True):
        b.output(NEXT + before, after)
    out = {f"{name}.o_proj": config.hidden_size}
    return b.project(b.op("Squeeze", mixed, first), heads * size, out, bias=config.attention_bias)[
        0
    ]


def _feed_forward(b: Builder, x: str, layer: int) -> str:
    config, name = b.config, f"model.layers.{layer}.mlp"
    narrow, wide = config.hidden_size, config.intermediate_size
    layers = {f"{name}.gate_proj": wide, f"{name}.up_proj": wide}
    gate, up = b.project(x, narrow, layers, bias=config.mlp_bias)
    gated = b.op("Mul", b.op("Mul", gate, b.op("Sigmoid", gate)), up)
    return b.project(gated, wide, {f"{name}.down_proj": narrow}, bias=config.mlp_bias)[0]


def _rotation(b: Builder, positions: str) -> list[str]:
    """Cosines and sines [1, N, head size / 2]. transformers works out any scaling of them."""
    rotary = LlamaRotaryEmbedding(b.config)
    column = b.reshape(positions, 1, -1, 1)
    angles = b.op("Mul", column, b.constant(rotary.inv_freq.numpy()))
    gain = b.constant(np.float32(rotary.attention_scaling))
    return [b.op("Mul", b.op(kind, angles), gain) for kind in ("Cos", "Sin")]


def llama_graph(backbone: Path) -> onnx.ModelProto:
    config = LlamaConfig.from_pretrained(backbone)
    b = Builder(config)
    x = b.input("words", TensorProto.FLOAT, "tokens", config.hidden_size)
    rotation = _rotation(b, b.input("positions", TensorProto.FLOAT, "tokens"))
    visible = b.input("visible", TensorProto.BOOL, "tokens", "keys")
    bias = b.op("Where", visible, b.constant(np.float32(0)), b.constant(np.float32(-1e30)))
    for layer in range(config.num_hidden_layers):
        name = f"model.layers.{layer}"
        read = b.norm(x, f"{name}.input_layernorm")
        x = b.op("Add", x, _attention(b, read, layer, rotation, bias))
        x = b.op("Add", x, _feed_forward(b, b.norm(x, f"{name}.post_attention_layernorm"), layer))
    hidden = b.norm(x, "model.norm")
    b.output("hidden", hidden)
    head = WORD_VECTORS.removesuffix(".weight") if config.tie_word_embeddings else "lm_head"
    asked = b.op("Gather", hidden, b.input("nodes", TensorProto.INT64, "nodes"))
    (logits,) = b.project(asked, config.hidden_size, {head: config.vocab_size}, bias=False)
    b.output("logprobs", b.op("LogSoftmax", logits))
    return as_model(b.graph)
