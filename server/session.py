"""An ONNX graph that holds no weights, bound to one network's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime as ort
from numpy.typing import NDArray

from server.device import CPU, CUDA

Arrays = dict[str, NDArray[Any]]

# A graph returns the state that it changes as NEXT + the input's name.
NEXT = "next_"


class Session:
    """It takes the inputs that it needs from those given."""

    def __init__(
        self,
        path: Path,
        weights: Mapping[str, NDArray[Any]],
        provider: str,
        threads: int,
        *,
        steps: bool,
    ) -> None:
        """`steps` says that runs follow each other closely, as they do in decoding."""
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        # Every session has threads of its own, which spin when idle. That pays only between steps.
        if steps:
            options.add_session_config_entry("session.intra_op.spin_duration_us", "200")
        else:
            options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_mem_pattern = False  # it plans for each shape, and ours seldom repeat
        options.log_severity_level = 4  # failures still raise
        values = [ort.OrtValue.ortvalue_from_numpy(weight) for weight in weights.values()]
        options.add_external_initializers(list(weights), values)
        # TF32 products would put scores further than 1e-3 from PyTorch's.
        providers = [(CUDA, {"use_tf32": "0"}), CPU] if provider == CUDA else [CPU]
        self._session = ort.InferenceSession(path.read_bytes(), options, providers=providers)
        self.shapes = {value.name: value.shape for value in self._session.get_inputs()}
        self._outputs = [value.name for value in self._session.get_outputs()]
        self._names = [name.removeprefix(NEXT) for name in self._outputs]

    def __call__(self, **inputs: NDArray[Any]) -> Arrays:
        results = self._session.run(self._outputs, {name: inputs[name] for name in self.shapes})
        return dict(zip(self._names, results, strict=True))
