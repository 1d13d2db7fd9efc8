"""The paper family's networks in ONNX Runtime."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from server.device import Runtime, usable_cpus
from server.manifest import Graph, Manifest
from server.network import Arrays, Floats, Ints, Speaker
from server.session import Session
from server.tokens import BEGIN, PAD, Ids, pad, pad_distinct, read_tokenizer

# These networks are too small to keep more busy.
THREADS = min(usable_cpus(), 4)


class PaperNetwork:
    """A `server.network.Network`."""

    def __init__(self, sessions: Mapping[Graph, Session]) -> None:
        self._sessions = sessions
        self.latent_size: int = sessions["encode"].shapes.get("latent", (0, 0))[1]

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
        """By steps. That is no slower than a whole pass, and gives just what decoding gives."""
        tokens, rows = pad(targets), np.arange(len(prompts))
        totals = np.zeros(len(prompts), dtype=np.float32)
        logprobs, state = self.start(prompts, np.zeros((len(rows), self.latent_size), np.float32))
        for now, later in pairwise(np.pad(tokens, ((0, 0), (0, 1)), constant_values=PAD).T):
            totals[rows] += logprobs[np.arange(len(rows)), now[rows]]
            if len(going := np.flatnonzero(later[rows] != PAD)) < len(rows):
                rows, state = rows[going], self.keep(state, going)
            if len(rows):
                logprobs, state = self.step(state, now[rows])
        return totals

    def embed(self, prompts: Sequence[Ids]) -> Floats:
        return self._sessions["embed"](prompts=pad(prompts))["encodings"]


def paper_speaker(folder: Path, manifest: Manifest, weights: Arrays, runtime: Runtime) -> Speaker:
    def network(part: str, *graphs: Graph) -> PaperNetwork:
        def weight(name: str) -> Floats:
            return weights[f"{part}.{name}"]

        # An encoder keeps to one thread: an LSTM's last bits would depend on how many it had.
        sessions = {
            g: Session(folder / f"{g}.onnx", weight, runtime, 1, small=True) for g in graphs
        }
        step = Session(folder / "step.onnx", weight, runtime, THREADS, small=True)
        return PaperNetwork({**sessions, "step": step})

    forward, backward = network("forward", "encode", "embed"), network("backward", "encode")
    has_scorer = any(name.startswith("scorer.") for name in weights)
    scorer = network("scorer", "encode", "embed") if has_scorer else forward
    return Speaker(
        read_tokenizer(folder),
        forward,
        backward,
        scorer,
        backward,
        manifest.decoding,
        manifest.rewards,
    )
