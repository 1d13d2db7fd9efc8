"""Context and reply pairs, in batches that depend only on the seed and the step."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from server.tokens import Ids, Tokenizer
from training.data.conversations import Conversation, Turns

Direction = Literal["forward", "backward"]

# No family reads more turns than this, and longer slices would make loading quadratic.
HISTORY_TURNS = 32
# A longer turn is learned up to here, and without an end token.
TARGET_TOKENS = 65
# A pool of GRID x GRID batches is sorted by target length, then by prompt length.
GRID = 8
# About what a chat prompt holds, counting a turn's label and newline as LABEL characters.
THREAD_CHARACTERS, LABEL = 950, 12


class Pair(NamedTuple):
    conversation: Turns
    position: int  # of the reply

    @property
    def context(self) -> Turns:
        return self.conversation[max(0, self.position - HISTORY_TURNS) : self.position]

    @property
    def message(self) -> str:
        return self.conversation[self.position - 1]

    @property
    def reply(self) -> str:
        return self.conversation[self.position]

    def recent(self, turns: int) -> Pair:
        """With this much context, or a turn more so that the same speaker begins."""
        start = max(0, self.position - turns) // 2 * 2
        return Pair(self.conversation[start : self.position + 1], self.position - start)


@dataclass(frozen=True)
class Examples:
    prompts: list[Ids]
    targets: list[Ids]


def make_pairs(conversations: Sequence[Conversation], *, weighted: bool = False) -> list[Pair]:
    return [
        Pair(conversation.turns, position)
        for conversation in conversations
        for _ in range(conversation.repeats if weighted else 1)
        for position in range(1, len(conversation.turns))
    ]


def sample_pairs(pairs: Sequence[Pair], count: int, seed: int | Sequence[int] = 0) -> list[Pair]:
    chosen = np.random.default_rng(seed).choice(len(pairs), min(count, len(pairs)), replace=False)
    return [pairs[i] for i in chosen.tolist()]


def encode_turns(tokenizer: Tokenizer, turns: Sequence[str]) -> list[Ids]:
    return [tokenizer.target(turn)[:TARGET_TOKENS] for turn in turns]


def encode(tokenizer: Tokenizer, pairs: Sequence[Pair], direction: Direction) -> Examples:
    if direction == "forward":
        return Examples(
            [tokenizer.prompt(pair.context) for pair in pairs],
            encode_turns(tokenizer, [pair.reply for pair in pairs]),
        )
    return Examples(
        [tokenizer.backward_prompt(pair.reply) for pair in pairs],
        encode_turns(tokenizer, [pair.message for pair in pairs]),
    )


class Passes:
    """Every pair once per pass, grouped by length so that little of a batch is padding."""

    def __init__(self, pairs: Sequence[Pair], direction: Direction, size: int, seed: int) -> None:
        self._pairs, self._size, self._seed = pairs, size, seed
        replies = np.array([len(pair.reply) for pair in pairs])
        if direction == "forward":
            contexts = np.array([sum(map(len, pair.context[-2:])) for pair in pairs])
            self._target_chars, self._prompt_chars = replies, contexts
        else:
            messages = np.array([len(pair.message) for pair in pairs])
            self._target_chars, self._prompt_chars = messages, replies
        self.steps_per_pass = -(-len(pairs) // size)
        self._pass = -1
        self._batches: list[NDArray[np.intp]] = []

    def batch(self, step: int) -> list[Pair]:
        number, offset = divmod(step, self.steps_per_pass)
        if number != self._pass:
            self._pass, self._batches = number, self._shuffle(number)
        return [self._pairs[i] for i in self._batches[offset]]

    def _shuffle(self, number: int) -> list[NDArray[np.intp]]:
        def cut(rows: NDArray[np.intp], size: int) -> list[NDArray[np.intp]]:
            return [rows[start : start + size] for start in range(0, len(rows), size)]

        def by(lengths: NDArray[np.intp], rows: NDArray[np.intp]) -> NDArray[np.intp]:
            return rows[np.argsort(lengths[rows], kind="stable")]

        random = np.random.default_rng([self._seed, number])
        batches = [
            batch
            for pool in cut(random.permutation(len(self._pairs)), self._size * GRID * GRID)
            for band in cut(by(self._target_chars, pool), self._size * GRID)
            for batch in cut(by(self._prompt_chars, band), self._size)
        ]
        return [batches[i] for i in random.permutation(len(batches))]


class Threads:
    """Every pair once per pass, with a conversation's pairs together.

    Each of their prompts extends the one before, so a token tree reads the conversation once.
    """

    def __init__(self, pairs: Sequence[Pair], size: int, seed: int) -> None:
        conversations = (pair.conversation for pair in pairs if pair.position == 1)
        self._threads = [thread for turns in conversations for thread in cut_threads(turns)]
        self._size, self._seed = size, seed
        self.steps_per_pass = -(-len(pairs) // size)
        self._pass = -1
        self._pairs: list[Pair] = []

    def batch(self, step: int) -> list[Pair]:
        number, offset = divmod(step, self.steps_per_pass)
        if number != self._pass:
            order = np.random.default_rng([self._seed, number]).permutation(len(self._threads))
            threads = (self._threads[i] for i in order)
            self._pass = number
            self._pairs = [Pair(turns, i) for turns in threads for i in range(1, len(turns))]
        return self._pairs[offset * self._size : (offset + 1) * self._size]


def cut_threads(turns: Turns) -> list[Turns]:
    """Pieces that fit a prompt. Each begins with the last one's final turn, so no pair is lost."""
    starts, used = [0], 0
    for position, turn in enumerate(turns[:-1]):
        used += len(turn) + LABEL
        if used > THREAD_CHARACTERS and position > starts[-1]:
            starts.append(position)
            used = len(turn) + LABEL
    return [turns[start : end + 1] for start, end in pairwise([*starts, len(turns) - 1])]
