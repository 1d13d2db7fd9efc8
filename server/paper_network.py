"""The paper family's networks in ONNX Runtime."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from server.device import Runtime
from server.manifest import Manifest
from server.network import Arrays, Floats, Ints, Speaker
from server.session import Session
from server.tokens import BEGIN, Ids, pad, pad_distinct, read_tokenizer

# These networks' products are too small to gain from a second thread. Requests run side by side.
THREADS = 1


class PaperNetwork:
    """A `server.network.Network`."""

    def __init__(self, sessions: Mapping[str, Session]) -> None:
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
        """One call for each stretch of steps in which no target ends."""
        padded, owners = pad_distinct(prompts)
        latent = np.zeros((len(owners), self.latent_size), np.float32)
        state = self._sessions["encode"](prompts=padded, owners=owners, latent=latent)
        tokens = pad([(BEGIN, *target) for target in targets]).T
        lengths = np.array([len(target) for target in targets])
        rows, totals = np.arange(len(targets)), np.zeros(len(targets))
        for begin, end in pairwise([0, *sorted(set(lengths.tolist()))]):
            if len(going := np.flatnonzero(lengths[rows] >= end)) < len(rows):
                rows, state = rows[going], self.keep(state, going)
            run = tokens[begin : end + 1, rows]
            state |= self._sessions["scan"](tokens=run[:-1], targets=run[1:, :, None], **state)
            totals[rows] += state.pop("logprobs").sum((0, 2), dtype=np.float64)
        return totals.astype(np.float32)

    def embed(self, prompts: Sequence[Ids]) -> Floats:
        return self._sessions["embed"](prompts=pad(prompts))["encodings"]


def paper_speaker(folder: Path, manifest: Manifest, weights: Arrays, runtime: Runtime) -> Speaker:
    def network(part: str, *uses: str) -> PaperNetwork:
        def weight(name: str) -> Floats:
            return weights[f"{part}.{name}"]

        def session(use: str) -> Session:
            path = folder / f"{'step' if use == 'scan' else use}.onnx"
            return Session(path, weight, runtime, THREADS, small=True, scan=use == "scan")

        return PaperNetwork({use: session(use) for use in ("encode", "scan", *uses)})

    forward, backward = network("forward", "step", "embed"), network("backward")
    has_scorer = any(name.startswith("scorer.") for name in weights)
    scorer = network("scorer", "embed") if has_scorer else forward
    return Speaker(
        read_tokenizer(folder),
        forward,
        backward,
        scorer,
        backward,
        manifest.decoding,
        manifest.rewards,
    )
