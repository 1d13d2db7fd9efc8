"""Load a bundle's graphs and weights into ONNX Runtime."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from safetensors.numpy import load_file

from server.device import CPU, CUDA, usable_cpus
from server.errors import BundleError
from server.manifest import WEIGHTS_FILE, Graph, read_manifest
from server.network import Floats, Ints, Speaker
from server.tokens import BEGIN, Ids, pad, pad_distinct, read_tokenizer

State = dict[str, NDArray[Any]]

# The step graph returns only the state that changes, as NEXT + the input's name.
NEXT = "next_"
# These networks are too small to keep more busy.
THREADS = min(usable_cpus(), 4)


class Session:
    """One graph, bound to one network's weights. It takes the inputs it needs from those given."""

    def __init__(self, path: Path, weights: Mapping[str, NDArray[Any]], provider: str) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = THREADS
        # Every session has threads of its own, which spin when idle. That pays only between steps.
        if path.stem == "step":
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

    def __call__(self, **inputs: NDArray[Any]) -> State:
        results = self._session.run(self._outputs, {name: inputs[name] for name in self.shapes})
        return dict(zip(self._names, results, strict=True))


class OnnxNetwork:
    """A `server.network.Network`."""

    def __init__(self, sessions: Mapping[Graph, Session]) -> None:
        self._sessions = sessions
        self.latent_size: int = sessions["score"].shapes.get("latent", (0, 0))[1]

    def start(self, prompts: Sequence[Ids], latent: Floats) -> tuple[Floats, State]:
        padded, owners = pad_distinct(prompts)
        state = self._sessions["encode"](prompts=padded, owners=owners, latent=latent)
        return self.step(state, np.full_like(owners, BEGIN))

    def step(self, state: State, tokens: Ints) -> tuple[Floats, State]:
        state = state | self._sessions["step"](tokens=tokens, **state)
        return state.pop("logprobs"), state

    def keep(self, state: State, rows: Ints) -> State:
        return {name: part[rows] for name, part in state.items()}

    def score(self, prompts: Sequence[Ids], targets: Sequence[Ids]) -> Floats:
        padded, owners = pad_distinct(prompts)
        latent = np.zeros((len(prompts), self.latent_size), dtype=np.float32)
        score = self._sessions["score"]
        tokens = score(prompts=padded, owners=owners, latent=latent, targets=pad(targets))
        totals: Floats = tokens["logprobs"].sum(1)
        return totals

    def embed(self, prompts: Sequence[Ids]) -> Floats:
        return self._sessions["embed"](prompts=pad(prompts))["encodings"]


def load_speaker(folder: Path, provider: str = CPU) -> Speaker:
    manifest, tokenizer = read_manifest(folder), read_tokenizer(folder)

    def network(part: str, *graphs: Graph) -> OnnxNetwork:
        return OnnxNetwork(
            {
                graph: Session(
                    folder / f"{graph}.onnx",
                    {name: weights[f"{part}.{name}"] for name in manifest.graphs[graph]},
                    provider,
                )
                for graph in graphs
            }
        )

    try:
        weights = load_file(folder / WEIGHTS_FILE)
        forward = network("forward", "encode", "step", "score", "embed")
        backward = network("backward", "score")
        has_scorer = any(name.startswith("scorer.") for name in weights)
        scorer = network("scorer", "score", "embed") if has_scorer else forward
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise BundleError(f"Can't load the bundle {folder.name}: {error}") from error
    return Speaker(tokenizer, forward, backward, scorer, manifest.decoding)
