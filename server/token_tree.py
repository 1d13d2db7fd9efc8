"""Many token sequences as one tree, so that a shared prefix is computed once, without padding."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from server.network import Ints
from server.tokens import Ids

# Attention costs the square of a tree's size, so large batches are cut into several trees.
TREE_TOKENS = 256
ROOT = -1


class TokenTree:
    """Nodes are numbered as they are added, so a parent comes before its children."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.paths: dict[int, list[int]] = {}  # each sequence's nodes, by its row in the batch
        self._nodes: dict[tuple[int, int], int] = {}

    def add(self, row: int, sequence: Ids) -> None:
        path = self.paths[row] = []
        node = ROOT
        for position, token in enumerate(sequence):
            node = self._nodes.setdefault((node, token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.positions.append(position)
            path.append(node)

    def shared(self, sequence: Ids) -> int:
        """How many of the sequence's leading tokens are here already."""
        node = ROOT
        for position, token in enumerate(sequence):
            if (node, token) not in self._nodes:
                return position
            node = self._nodes[node, token]
        return len(sequence)

    def visible(self) -> NDArray[np.bool_]:
        """[nodes, nodes], true where the column is the row itself or one of its ancestors."""
        mask = np.eye(len(self.tokens), dtype=np.bool_)
        for (parent, _), node in self._nodes.items():
            if parent != ROOT:
                mask[node] |= mask[parent]
        return mask


def grow_trees(sequences: Sequence[Ids]) -> Iterator[TokenTree]:
    """Trees that hold every sequence once. Sorting brings those with a shared prefix together."""
    tree = TokenTree()
    for row in sorted(range(len(sequences)), key=sequences.__getitem__):
        sequence = sequences[row]
        shared = tree.shared(sequence)
        added = len(sequence) - shared
        # A new tree would repeat the shared part, which is worth it only if that part is small.
        limit = TREE_TOKENS if shared < added else 2 * TREE_TOKENS
        if tree.tokens and len(tree.tokens) + added > limit:
            yield tree
            tree = TokenTree()
        tree.add(row, sequence)
    yield tree


class Predictions(NamedTuple):
    """The target tokens in one tree. All but `nodes` have an entry per token."""

    nodes: Ints  # where the output layer is needed
    sources: Ints  # which of `nodes` predicts the token
    tokens: Ints
    rows: Ints
    columns: Ints


def scoring_trees(
    prompts: Sequence[Ids], targets: Sequence[Ids]
) -> Iterator[tuple[TokenTree, Predictions]]:
    sequences = [prompt + target[:-1] for prompt, target in zip(prompts, targets, strict=True)]
    for tree in grow_trees(sequences):
        entries = [
            (path[len(prompts[row]) - 1 + column], token, row, column)
            for row, path in tree.paths.items()
            for column, token in enumerate(targets[row])
        ]
        nodes, tokens, rows, columns = np.array(entries, dtype=np.int64).T.copy()
        yield tree, Predictions(*np.unique(nodes, return_inverse=True), tokens, rows, columns)
