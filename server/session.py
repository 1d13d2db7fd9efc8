"""An ONNX graph that holds no weights, bound to one network's."""

from pathlib import Path
from typing import Any

import onnxruntime as ort
from numpy.typing import NDArray

from server.critic import expose_middle
from server.device import CPU, CUDA, Runtime
from server.graph import NEXT, read_graph
from server.int8 import Weight, use_int8
from server.lanes import stop_if_abandoned
from server.network import Arrays
from server.scan import OUTER, scan_steps


class Session:
    """It takes the inputs that it needs from those given."""

    def __init__(
        self,
        path: Path,
        weight: Weight,
        runtime: Runtime,
        threads: int,
        *,
        small: bool,
        scan: bool = False,
    ) -> None:
        """A `small` network gains from int8 in its output layer alone, and has no critic."""
        model, weights = read_graph(path), {}
        if not small:
            expose_middle(model)
        if runtime.precision == "int8":
            weights = use_int8(model, weight, output_only=small)
        weights |= {
            w.name: weight(w.name) for w in model.graph.initializer if w.name not in weights
        }
        if scan:
            scan_steps(model)
        self._session = _open(model.SerializeToString(), weights, runtime, threads)
        self.shapes = {value.name: value.shape for value in self._session.get_inputs()}
        self._inputs = {name: name.removeprefix(OUTER) for name in self.shapes}
        self._outputs = [value.name for value in self._session.get_outputs()]
        self._names = [name.removeprefix(OUTER).removeprefix(NEXT) for name in self._outputs]

    def __call__(self, **inputs: NDArray[Any]) -> Arrays:
        stop_if_abandoned()
        feed = {name: inputs[plain] for name, plain in self._inputs.items()}
        return dict(zip(self._names, self._session.run(self._outputs, feed), strict=True))


def _open(graph: bytes, weights: Arrays, runtime: Runtime, threads: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Every session has threads of its own, which spin when idle. That pays only between steps.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "200")
    options.enable_mem_pattern = False  # it plans for each shape, and ours seldom repeat
    options.log_severity_level = 4  # failures still raise
    values = [ort.OrtValue.ortvalue_from_numpy(weight) for weight in weights.values()]
    options.add_external_initializers(list(weights), values)
    # TF32 products would put scores further than 1e-3 from PyTorch's.
    providers = [(CUDA, {"use_tf32": "0"}), CPU] if runtime.provider == CUDA else [CPU]
    return ort.InferenceSession(graph, options, providers)
