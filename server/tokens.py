"""How turns become token ids. Training and serving both use this."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import sentencepiece
from numpy.typing import NDArray

from server.errors import BundleError

Ids = tuple[int, ...]

TOKENIZER_FILE = "tokenizer.model"
# Negative, so that it is no family's token.
PAD = -1
# The paper family's control symbols. Typed text can't produce them.
UNKNOWN, BEGIN, END = 0, 1, 2


class Tokenizer(Protocol):
    """What a model family says about its text."""

    size: int
    end: int
    banned: NDArray[np.intp]  # never generated
    blank: NDArray[np.intp]  # white space alone

    def fit(self, turns: Sequence[str]) -> tuple[list[str], bool]:
        """The newest text that the model can see, and whether anything was cut."""

    def prompt(self, turns: Sequence[str]) -> Ids:
        """The forward model's input, for the reply that follows `turns`."""

    def backward_prompt(self, reply: str) -> Ids:
        """The backward model's input, for the message that drew `reply`."""

    def target(self, turn: str) -> Ids:
        """A turn as a model would produce it, the end token included."""

    def backward_target(self, message: str) -> Ids:
        """The part of a fitted message that the backward model scores."""

    def text(self, ids: Sequence[int]) -> str: ...


def normalize(text: str) -> str:
    """One spelling for text that differs only in spacing, apostrophes or compatibility forms."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\u2019", "'").split())


def is_blank(text: str) -> bool:
    """Whether the text shows nothing: only spaces, control, zero-width and combining marks."""
    return all(unicodedata.category(c) in {"Zs", "Zl", "Zp", "Cc", "Cf", "Mn"} for c in text)


def pad(rows: Sequence[Ids]) -> NDArray[np.int64]:
    padded = np.full((len(rows), max(map(len, rows))), PAD, dtype=np.int64)
    for line, row in zip(padded, rows, strict=True):
        line[: len(row)] = row
    return padded


def pad_distinct(rows: Sequence[Ids]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each distinct row once, and the index that restores all the rows."""
    index: dict[Ids, int] = {}
    owners = [index.setdefault(row, len(index)) for row in rows]
    return pad(list(index)), np.array(owners, dtype=np.int64)


class PieceTokenizer:
    """The paper family's: SentencePiece, and a prompt of `previous BEGIN message END`."""

    CONTEXT_TURNS = 2
    TURN_TOKENS = 64
    LONGEST_PIECE = 16

    def __init__(self, model: bytes) -> None:
        pieces = self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.size: int = pieces.vocab_size()
        self.end = END
        # Lone bytes would decode to replacement marks.
        self.banned = np.array([UNKNOWN, BEGIN, *filter(pieces.is_byte, range(self.size))])
        self.blank = np.flatnonzero([is_blank(self.text([i])) for i in range(self.size)])

    def fit(self, turns: Sequence[str]) -> tuple[list[str], bool]:
        seen = [self._encode_tail(turn) for turn in turns[-self.CONTEXT_TURNS :]]
        cut = len(turns) > len(seen) or any(len(ids) > self.TURN_TOKENS for ids in seen)
        return [self.text(ids[-self.TURN_TOKENS :]) for ids in seen], cut

    def prompt(self, turns: Sequence[str]) -> Ids:
        *earlier, message = (
            self._encode_tail(turn)[-self.TURN_TOKENS :] for turn in turns[-self.CONTEXT_TURNS :]
        )
        return (*sum(earlier, ()), BEGIN, *message, END)

    def backward_prompt(self, reply: str) -> Ids:
        return self.prompt([reply])

    def target(self, turn: str) -> Ids:
        return (*self._pieces.encode(normalize(turn)), END)

    def backward_target(self, message: str) -> Ids:
        return self.target(message)

    def text(self, ids: Sequence[int]) -> str:
        return " ".join(self._pieces.decode(list(ids)).split())

    def serialize(self) -> bytes:
        return bytes(self._pieces.serialized_model_proto())

    def _encode_tail(self, turn: str) -> Ids:
        # This many characters always hold more tokens than a turn keeps.
        tail = normalize(turn)[-(self.TURN_TOKENS + 1) * self.LONGEST_PIECE :]
        return tuple(self._pieces.encode(tail))


def read_tokenizer(bundle: Path) -> PieceTokenizer:
    try:
        return PieceTokenizer((bundle / TOKENIZER_FILE).read_bytes())
    except (OSError, RuntimeError, ValueError) as error:
        raise BundleError(f"Can't load {bundle / TOKENIZER_FILE}: {error}") from error
