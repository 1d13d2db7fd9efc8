"""Rewrite a paper-family decoding step, as it loads, to score a run of given tokens in one call.

    tokens [T, rows], targets [T, rows, 1], the state -> logprobs [T, rows, 1], the changed state

The arithmetic is the step's own, so a score is just what decoding would give.
"""

import onnx
from onnx import TensorProto, helper

from server.graph import NEXT, Nodes

# A graph's names must differ from those of the graph inside it.
OUTER = "all."


def scan_steps(model: onnx.ModelProto) -> None:
    graph, value = model.graph, helper.make_tensor_value_info
    changed = [output for output in graph.output if output.name.startswith(NEXT)]
    fixed = {given.name: given for given in graph.input}
    moving = [fixed.pop(output.name.removeprefix(NEXT)) for output in changed]
    moving += [fixed.pop("tokens"), value("targets", TensorProto.INT64, ["rows", 1])]

    body = Nodes(helper.make_graph(graph.node, "step", moving, changed), "scan.")
    chosen = body.op("GatherElements", "logprobs", "targets", axis=1)
    body.graph.output.append(value(chosen, TensorProto.FLOAT, ["rows", 1]))

    inputs = {OUTER + given.name: given.type.tensor_type.elem_type for given in moving}
    outputs = [*(OUTER + output.name for output in changed), OUTER + "logprobs"]
    scan = helper.make_node("Scan", list(inputs), outputs, body=body.graph, num_scan_inputs=2)
    given = [*(value(name, kind, None) for name, kind in inputs.items()), *fixed.values()]
    results = [value(name, TensorProto.FLOAT, None) for name in outputs]
    graph.CopyFrom(helper.make_graph([scan], "scan", given, results, graph.initializer))
