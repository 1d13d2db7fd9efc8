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
from safetensors.numpy import load_file

from server.chat_tokens import ChatTokenizer
from server.chat_weights import WORD_VECTORS, ChatWeights
from server.critic import CRITIC_FILE, MIDDLE, Critic, Trace
from server.device import Runtime, usable_cpus
from server.manifest import Adapter, Manifest
from server.network import Arrays, Floats, Ints, Speaker
from server.recent import Recent
from server.session import Session
from server.token_tree import TokenTree, grow_trees, scoring_trees
from server.tokens import Ids

# A step waits on memory, which more threads only crowd.
THREADS = min(usable_cpus(), 8)
CACHE = "cache"  # begins the name of each input that holds keys or values
# For scoring, retries and the next turn. A full prompt of the 360M model takes 21 MB.
KEPT_PROMPTS, KEPT_MEANS = 4, 64


class Branches(NamedTuple):
    """Rows in the middle of decoding. They share one cache, and each sees its own part of it."""

    cache: Arrays
    visible: NDArray[np.bool_]  # [rows, cached tokens]
    tips: Ints  # equal for rows that have read the same tokens
    middle: Trace  # each row's newest


class ChatNetwork:
    """A `Network` for both directions, and `Traced`. Its session opens on first use."""

    latent_size = 0

    def __init__(
        self, open_session: Callable[[], Session], word_vectors: NDArray[Any], *, remember: bool
    ) -> None:
        self._open, self._word_vectors = open_session, word_vectors
        self._session: Session | None = None
        self._opening = threading.Lock()
        self._prompts = Recent[Ids, Arrays](remember * KEPT_PROMPTS)
        self._means = Recent[Ids, Floats](remember * KEPT_MEANS)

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
        # The first prompt's tokens are the first nodes, so the others can share its cache.
        read, cache = self._earlier_prompt(prompts[:1], int(nodes[0]))
        outputs = self._run(tree.tokens[read:], visible[read:], nodes - read, cache)
        logprobs, middle = outputs.pop("logprobs"), outputs.pop(MIDDLE)[ends - read]
        del outputs["hidden"]
        self._prompts.put(prompts[0], outputs)
        return logprobs[tips], Branches(outputs, visible[ends], tips, middle)

    def _earlier_prompt(self, prompts: Sequence[Ids], most: int) -> tuple[int, Arrays]:
        """How many tokens of these prompts a recent one has read, and their cache.

        `most` is where the first of them ends: that token is read, for its log-probabilities.
        Only a whole prompt counts, so timing can't spell out someone else's a word at a time.
        """
        kept = self._prompts.items()
        fitting = [old for old in kept if all(new[: len(old)] == old for new in prompts)]
        longest = max(fitting, key=len, default=())
        read = min(len(longest), most)
        return read, {name: part[:, :, :read] for name, part in kept.get(longest, {}).items()}

    def step(self, state: Branches, tokens: Ints) -> tuple[Floats, Branches]:
        branches = state.tips * len(self._word_vectors) + tokens
        _, first, tips = np.unique(branches, return_index=True, return_inverse=True)
        visible = np.hstack([state.visible[first], np.eye(len(first), dtype=np.bool_)])
        outputs = self._run(tokens[first], visible, np.arange(len(first)), state.cache)
        logprobs, middle = outputs.pop("logprobs"), outputs.pop(MIDDLE)
        return logprobs[tips], Branches(outputs, visible[tips], tips, middle[tips])

    def keep(self, state: Branches, rows: Ints) -> Branches:
        return Branches(state.cache, state.visible[rows], state.tips[rows], state.middle[rows])

    def middle(self, state: Branches) -> Trace:
        return state.middle

    def score(self, prompts: Sequence[Ids], targets: Sequence[Ids]) -> Floats:
        return self.trace(prompts, targets)[0]

    def trace(self, prompts: Sequence[Ids], targets: Sequence[Ids]) -> tuple[Floats, list[Trace]]:
        totals, traces = np.zeros(len(prompts), dtype=np.float32), {}
        read, cache = self._earlier_prompt(prompts, min(map(len, prompts)) - 1)
        for tree, wanted in scoring_trees(prompts, targets):
            unread = tree.tokens[read:], tree.visible()[read:]
            outputs = self._run(*unread, wanted.nodes - read, cache)
            np.add.at(totals, wanted.rows, outputs["logprobs"][wanted.sources, wanted.tokens])
            for row, path in tree.paths.items():
                traces[row] = outputs[MIDDLE][np.array(path[len(prompts[row]) - 1 :]) - read]
            # Self-play scores what might follow a turn, and then asks for that turn's encoding.
            paths = {} if read else {prompts[row]: path for row, path in tree.paths.items()}
            for prompt, path in paths.items():
                self._means.put(prompt, outputs["hidden"][path[: len(prompt)]].mean(0))
        return totals, [traces[row] for row in range(len(prompts))]

    def embed(self, prompts: Sequence[Ids]) -> Floats:
        """The mean last hidden state."""
        means = self._means.items()
        unread = [prompt for prompt in prompts if prompt not in means]
        for tree in grow_trees(unread) if unread else ():
            hidden = self._run(tree.tokens, tree.visible(), np.arange(1))["hidden"]
            means |= {unread[row]: hidden[path].mean(0) for row, path in tree.paths.items()}
        return np.stack([means[prompt] for prompt in prompts])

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

    def network(part: str) -> ChatNetwork:
        # Only in int8 does a token's result not depend on what is read along with it.
        remember = runtime.precision == "int8"
        return ChatNetwork(partial(open_session, part), word_vectors, remember=remember)

    forward = scorer = network("forward")
    forward.session()
    # A second copy of the backbone, which only self-play needs.
    if any(name.startswith("scorer.") for name in adapters):
        scorer = network("scorer")
    tokenizer = ChatTokenizer(backbone, shape.vocabulary)
    critic = (
        Critic(forward, load_file(folder / CRITIC_FILE)["weights"]) if manifest.critic else None
    )
    return Speaker(
        tokenizer, forward, forward, scorer, scorer, manifest.decoding, manifest.rewards, critic
    )
