"""Read and write ONNX graphs that hold no weights."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from server.errors import BundleError

OPSET, IR_VERSION = 23, 11
# A graph returns the state that it changes as NEXT + the input's name.
NEXT = "next_"


def as_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def supplied_at_load(name: str, kind: int, shape: Sequence[int]) -> TensorProto:
    weight = TensorProto(name=name, data_type=kind, dims=shape, data_location=TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value="supplied-at-load")
    return weight


def read_graph(path: Path) -> onnx.ModelProto:
    """Refuses whatever could point ONNX Runtime at a file, or at code other than its own.

    That leaves the initializers, and `Session` supplies every one of those.
    """
    model = onnx.load_model_from_string(path.read_bytes())
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    kinds = onnx.AttributeProto
    plain = {kinds.FLOAT, kinds.FLOATS, kinds.INT, kinds.INTS, kinds.STRING, kinds.TENSOR}
    if (
        model.functions
        or model.graph.sparse_initializer
        or any(node.domain for node in model.graph.node)
        or any(a.type not in plain or a.t.external_data for a in attributes)
    ):
        raise BundleError(f"{path} holds more than standard operators on the bundle's weights.")
    return model


class Nodes:
    """Appends operators to a graph, and names their results."""

    def __init__(self, graph: onnx.GraphProto, prefix: str = "") -> None:
        self.graph, self._prefix = graph, prefix

    def op(self, kind: str, *inputs: str, **attributes: object) -> str:
        return self.ops(kind, inputs, 1, **attributes)[0]

    def ops(self, kind: str, inputs: Sequence[str], count: int, **attributes: object) -> list[str]:
        outputs = [f"{self._prefix}{kind}{len(self.graph.node)}.{i}" for i in range(count)]
        self.graph.node.append(helper.make_node(kind, inputs, outputs, **attributes))  # type: ignore[arg-type]
        return outputs

    def constant(self, value: object) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def reshape(self, value: str, *shape: int) -> str:
        return self.op("Reshape", value, self.constant(shape))

    def name_last(self, name: str) -> None:
        """Give the newest operator's result the name that others know it by."""
        self.graph.node[-1].output[0] = name
