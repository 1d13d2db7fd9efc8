"""The chat family's network in ONNX Runtime.

Everything is a token tree: one graph reads prompts, steps and scores, and nothing is padded.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from server.chat_tokens import ChatTokenizer
from server.chat_weights import WORD_VECTORS, ChatWeights
from server.device import Runtime, usable_cpus
from server.manifest import Adapter, Manifest
from server.network import Arrays, Floats, Ints, Speaker
from server.session import Session
from server.token_tree import TokenTree, grow_trees, scoring_trees
from server.tokens import Ids

# A step waits on memory, which more threads only crowd.
THREADS = min(usable_cpus(), 8)
CACHE = "cache"  # begins the name of each input that holds keys or values


class Branches(NamedTuple):
    """Rows in the middle of decoding. They share one cache, and each sees its own part of it."""

    cache: Arrays
    visible: NDArray[np.bool_]  # [rows, cached tokens]
    tips: Ints  # equal for rows that have read the same tokens


class ChatNetwork:
    """A `server.network.Network`, for both directions. Its session opens on first use."""

    latent_size = 0

    def __init__(self, open_session: Callable[[], Session], word_vectors: NDArray[Any]) -> None:
        self._open, self._word_vectors = open_session, word_vectors
        self._session: Session | None = None
        self._opening = threading.Lock()

    def session(self) -> Session:
        with self._opening:
            self._session = self._session or self._open()
            return self._session

    def start(self, prompts: Sequence[Ids], latent: Floats) -> tuple[Floats, Branches]:
        tree = TokenTree()
        for row, prompt in enumerate(prompts):
            tree.add(row, prompt)
        ends = np.array([path[-1] for path in tree.paths.values()])
        nodes, tips = np.unique(ends, return_inverse=True)
        visible = tree.visible()
        outputs = self._run(tree.tokens, visible, nodes)
        return outputs.pop("logprobs")[tips], Branches(outputs, visible[ends], tips)

    def step(self, state: Branches, tokens: Ints) -> tuple[Floats, Branches]:
        branches = state.tips * len(self._word_vectors) + tokens
        _, first, tips = np.unique(branches, return_index=True, return_inverse=True)
        visible = np.hstack([state.visible[first], np.eye(len(first), dtype=np.bool_)])
        outputs = self._run(tokens[first], visible, np.arange(len(first)), state.cache)
        return outputs.pop("logprobs")[tips], Branches(outputs, visible[tips], tips)

    def keep(self, state: Branches, rows: Ints) -> Branches:
        return Branches(state.cache, state.visible[rows], state.tips[rows])

    def score(self, prompts: Sequence[Ids], targets: Sequence[Ids]) -> Floats:
        totals = np.zeros(len(prompts), dtype=np.float32)
        for tree, wanted in scoring_trees(prompts, targets):
            logprobs = self._run(tree.tokens, tree.visible(), wanted.nodes)["logprobs"]
            np.add.at(totals, wanted.rows, logprobs[wanted.sources, wanted.tokens])
        return totals

    def embed(self, prompts: Sequence[Ids]) -> Floats:
        """The mean last hidden state."""
        means: dict[int, Floats] = {}
        for tree in grow_trees(prompts):
            hidden = self._run(tree.tokens, tree.visible(), np.arange(1))["hidden"]
            means |= {row: hidden[path].mean(0) for row, path in tree.paths.items()}
        return np.stack([means[row] for row in range(len(prompts))])

    def _run(
        self,
        tokens: Sequence[int] | Ints,
        visible: NDArray[np.bool_],
        nodes: Ints,
        cache: Arrays | None = None,
    ) -> Arrays:
        """Read `tokens` after `cache`, and give log-probabilities for those at `nodes`."""
        session = self.session()
        cache = cache or {
            name: np.empty((1, shape[1], 0, shape[3]), dtype=np.float32)
            for name, shape in session.shapes.items()
            if name.startswith(CACHE)
        }
        return session(
            words=self._word_vectors[tokens].astype(np.float32),
            positions=visible.sum(1, dtype=np.float32) - 1,
            visible=visible,
            nodes=nodes,
            **cache,
        )


def chat_speaker(
    folder: Path, manifest: Manifest, adapters: Arrays, runtime: Runtime, backbone: Path
) -> Speaker:
    shape = manifest.architecture
    assert isinstance(shape, Adapter)
    weights = ChatWeights(shape, backbone, adapters)
    word_vectors = weights.original(WORD_VECTORS)

    def open_session(part: str) -> Session:
        merged = partial(weights.merged, part)
        return Session(folder / "llama.onnx", merged, runtime, THREADS, small=False)

    forward = scorer = ChatNetwork(partial(open_session, "forward"), word_vectors)
    forward.session()
    # A second copy of the backbone, which only self-play needs.
    if any(name.startswith("scorer.") for name in adapters):
        scorer = ChatNetwork(partial(open_session, "scorer"), word_vectors)
    tokenizer = ChatTokenizer(backbone, shape.vocabulary)
    return Speaker(tokenizer, forward, forward, scorer, scorer, manifest.decoding, manifest.rewards)
