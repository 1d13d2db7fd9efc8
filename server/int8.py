"""Rewrite a graph, as it loads, to multiply in 8-bit integers.

Two things set this apart from ONNX Runtime's own dynamic quantization:

- Each row of activations has its own scale, so no result depends on the rest of the batch.
- Activations and weights are first turned by the same Hadamard matrix (Ashkboos et al. 2024).
  Products stay the same, but the few huge channels no longer take the whole range.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper

from server.device import CPU
from server.graph import Nodes, as_model, supplied_at_load
from server.network import Arrays, Floats

# Channels that are turned together. A larger block is more accurate, and more work.
BLOCK = 32
CACHED_ROWS = 64
LARGEST, ZERO = 127, 128
ORT_DOMAIN = "com.microsoft"

Weight = Callable[[str], NDArray[np.floating]]


@cache
def sums_overflow() -> bool:
    """Whether weights must be unsigned: on x86 without VNNI, sums with signed ones saturate."""
    n = Nodes(helper.make_graph([], "probe", [], []))
    n.graph.input.append(helper.make_tensor_value_info("x", TensorProto.UINT8, [8, 64]))
    y = n.op("MatMulInteger", "x", n.constant(np.full((64, 64), LARGEST, dtype=np.int8)))
    n.graph.output.append(helper.make_tensor_value_info(y, TensorProto.INT32, None))
    probe = ort.InferenceSession(as_model(n.graph).SerializeToString(), providers=[CPU])
    (sums,) = probe.run(None, {"x": np.full((8, 64), 255, dtype=np.uint8)})
    return bool((sums != 64 * 255 * LARGEST).any())


def hadamard(width: int) -> Floats:
    """Orthogonal, and of the largest size up to BLOCK that divides `width`."""
    size = math.gcd(width, BLOCK)
    signs: NDArray[np.floating] = np.ones((1, 1))
    while len(signs) < size:
        signs = np.kron([[1, 1], [1, -1]], signs)
    return np.asarray(signs / math.sqrt(size), dtype=np.float32)


def quantize_weight(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """From [outputs, inputs] to turned integers [inputs, outputs], and each output's scale."""
    turn = hadamard(weight.shape[1]).astype(np.float64)
    integers, scales = np.empty(weight.shape[::-1], np.int8), np.empty(len(weight), np.float32)
    for start in range(0, len(weight), CACHED_ROWS):
        rows = slice(start, start + CACHED_ROWS)
        # In single precision, the rounding would depend on the number of BLAS threads.
        turned = (weight[rows].reshape(-1, len(turn)) @ turn).astype(np.float32)
        turned = turned.reshape(-1, weight.shape[1])
        scales[rows] = np.maximum(np.abs(turned).max(1), 1e-20) / LARGEST
        integers[:, rows] = np.rint(turned / scales[rows, None]).astype(np.int8).T
    return integers, scales


def use_int8(model: onnx.ModelProto, weight: Weight, *, output_only: bool) -> Arrays:
    """Rewrite the linear layers, or only the last, and return the weights that this adds."""
    graph = model.graph
    added: Arrays = {}
    nodes = [NodeProto.FromString(node.SerializeToString()) for node in graph.node]
    logits = {node.input[0] for node in nodes if node.op_type == "LogSoftmax"}
    uncast = {node.output[0]: node.input[0] for node in nodes if node.op_type == "Cast"}
    del graph.node[:]
    # Writing straight to an output saves a copy of the cache at every step.
    outputs = {node.input[0]: node.output[0] for node in nodes if node.op_type == "Identity"}
    copies = {name for node in nodes if node.op_type == "Attention" for name in node.output[1:]}
    n = Nodes(graph, "int8.")
    for node in nodes:
        if node.op_type == "Gemm" and (node.output[0] in logits or not output_only):
            name = uncast.get(node.input[1], node.input[1])
            matrix = weight(name).astype(np.float32, copy=False)
            if node.output[0] in logits:
                matrix = matrix - matrix.mean(0)  # the softmax can't tell, and the range shrinks
            integers, added[f"{name}.scales"] = quantize_weight(matrix)
            # ONNX Runtime has an option for this, but it misses the products inside a Scan.
            added[f"{name}.int8"] = integers.view(np.uint8) ^ ZERO if sums_overflow() else integers
            _product(n, node, name, matrix.shape[1])
        elif node.op_type == "Attention":
            _attention(n, node, [outputs[name] for name in node.output[1:]])
        elif copies.isdisjoint(node.input):
            graph.node.append(node)

    used = {name for node in graph.node for name in node.input}
    for unused in [tensor for tensor in graph.initializer if tensor.name not in used]:
        graph.initializer.remove(unused)
    for name, array in added.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.initializer.append(supplied_at_load(name, kind, array.shape))
    model.opset_import.append(helper.make_opsetid(ORT_DOMAIN, 1))
    return added


def _product(n: Nodes, gemm: NodeProto, weight: str, width: int) -> None:
    x, _, *bias = gemm.input
    turn = hadamard(width)
    turned = n.reshape(n.op("MatMul", n.reshape(x, -1, len(turn)), n.constant(turn)), -1, width)
    peak = n.op("ReduceMax", n.op("Abs", turned), n.constant([1]))
    unit, zero = n.constant(np.float32(1 / LARGEST)), n.constant(np.uint8(ZERO))
    integers = n.op("QuantizeLinear", n.op("Div", turned, peak), unit, zero)
    operands = [integers, f"{weight}.int8", unit, f"{weight}.scales", zero]
    if sums_overflow():
        operands.append(zero)
    y = n.op("Mul", n.op("MatMulIntegerToFloat", *operands, domain=ORT_DOMAIN), peak)
    if bias:
        n.op("Add", y, *bias)
    n.name_last(gemm.output[0])


def _attention(n: Nodes, node: NodeProto, caches: list[str]) -> None:
    """The same attention, with its sums over keys in double precision.

    In single precision their last bit depends on where the keys lie among those of other rows.
    Rounding to 8 bits would blow that up, and a reply's score would depend on its neighbours.
    """
    q, k, v, bias, *past = node.input
    counts = {attribute.name: attribute.i for attribute in node.attribute}
    heads, shared = counts["q_num_heads"], counts["kv_num_heads"]
    cache = next(value for value in n.graph.input if value.name == past[0])
    size = cache.type.tensor_type.shape.dim[3].dim_value

    def by_head(x: str, count: int) -> str:
        return n.op("Transpose", n.reshape(x, 1, -1, count, size), perm=[0, 2, 1, 3])

    keys, values = caches
    for new, before, after in zip((k, v), past, caches, strict=True):
        n.op("Concat", before, by_head(new, shared), axis=2)
        n.name_last(after)
    # The heads that share keys become rows of one product. ONNX Runtime tiles the bias once.
    queries = n.reshape(by_head(q, heads), 1, shared, -1, size)
    scores = n.op("FusedMatMul", queries, keys, transB=1, alpha=size**-0.5, domain=ORT_DOMAIN)
    scores = n.op("Add", scores, n.op("Tile", bias, n.constant([heads // shared, 1])))
    last = n.constant([-1])
    weights = n.op("Exp", n.op("Sub", scores, n.op("ReduceMax", scores, last)))
    weights, values = (n.op("Cast", x, to=TensorProto.DOUBLE) for x in (weights, values))
    mixed = n.op("Div", n.op("MatMul", weights, values), n.op("ReduceSum", weights, last))
    mixed = n.reshape(n.op("Cast", mixed, to=TensorProto.FLOAT), heads, -1, size)
    mixed = n.op("Transpose", mixed, perm=[1, 0, 2])
    n.reshape(mixed, 1, -1, heads * size)
    n.name_last(node.output[0])
