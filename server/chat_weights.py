"""A backbone's tensors with an adapter merged in, so that serving pays nothing for the adapter."""

from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  # teaches NumPy bfloat16, which backbones are stored in
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from server.manifest import Adapter
from server.network import Arrays, Floats

WORD_VECTORS = "model.embed_tokens.weight"
# The graph asks for "a+b" to get those tensors stacked, which makes two products one.
JOIN = "+"


class ChatWeights:
    def __init__(self, shape: Adapter, backbone: Path, adapters: Arrays) -> None:
        self._scale, self._adapters = shape.alpha / shape.rank, adapters
        paths = [backbone / name for name in shape.backbone.files if name.endswith(".safetensors")]
        self._paths = {name: path for path in paths for name in _tensor_names(path)}

    def original(self, name: str) -> NDArray[Any]:
        with safe_open(self._paths[name], "np") as file:
            tensor: NDArray[Any] = file.get_tensor(name)
        return tensor

    def merged(self, part: str, names: str) -> Floats:
        """W + (alpha / rank) B A, with the adapter of the named part."""
        tensors = [self.original(name).astype(np.float32) for name in names.split(JOIN)]
        for name, tensor in zip(names.split(JOIN), tensors, strict=True):
            if name.endswith("_proj.weight"):
                layer = f"{part}.{name.removesuffix('.weight')}"
                a, b = (self._adapters[f"{layer}.lora_{half}.default.weight"] for half in "AB")
                # Exact in double precision, and so the same on any number of BLAS threads.
                tensor += self._scale * b.astype(np.float64) @ a.astype(np.float64)
        return np.concatenate(tensors) if len(tensors) > 1 else tensors[0]


def _tensor_names(path: Path) -> list[str]:
    with safe_open(path, "np") as file:
        return list(file.keys())
