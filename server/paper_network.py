"""The paper family's networks in ONNX Runtime."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from server.device import usable_cpus
from server.manifest import Graph, Manifest
from server.network import Floats, Ints, Speaker
from server.session import Arrays, Session
from server.tokens import BEGIN, Ids, pad, pad_distinct, read_tokenizer

# These networks are too small to keep more busy.
THREADS = min(usable_cpus(), 4)


class PaperNetwork:
    """A `server.network.Network`."""

    def __init__(self, sessions: Mapping[Graph, Session]) -> None:
        self._sessions = sessions
        self.latent_size: int = sessions["score"].shapes.get("latent", (0, 0))[1]

    def start(self, prompts: Sequence[Ids], latent: Floats) -> tuple[Floats, Arrays]:
        padded, owners = pad_distinct(prompts)
        state = self._sessions["encode"](prompts=padded, owners=owners, latent=latent)
        return self.step(state, np.full_like(owners, BEGIN))

    def step(self, state: Arrays, tokens: Ints) -> tuple[Floats, Arrays]:
        state = state | self._sessions["step"](tokens=tokens, **state)
        return state.pop("logprobs"), state

    def keep(self, state: Arrays, rows: Ints) -> Arrays:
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


def paper_speaker(folder: Path, manifest: Manifest, weights: Arrays, provider: str) -> Speaker:
    def network(part: str, *graphs: Graph) -> PaperNetwork:
        return PaperNetwork(
            {
                graph: Session(
                    folder / f"{graph}.onnx",
                    {name: weights[f"{part}.{name}"] for name in manifest.graphs[graph]},
                    provider,
                    THREADS,
                    steps=graph == "step",
                )
                for graph in graphs
            }
        )

    forward = network("forward", "encode", "step", "score", "embed")
    backward = network("backward", "score")
    has_scorer = any(name.startswith("scorer.") for name in weights)
    scorer = network("scorer", "score", "embed") if has_scorer else forward
    return Speaker(
        read_tokenizer(folder),
        forward,
        backward,
        scorer,
        backward,
        manifest.decoding,
        manifest.rewards,
    )
