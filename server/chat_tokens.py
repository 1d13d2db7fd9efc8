"""How turns become token ids in the chat family: a transcript, in the backbone's vocabulary.

    Chat                    Backwards
    A: first turn           B: reply
    B: second turn          A: message
    A:

A newline ends a turn. `normalize` takes newlines out of typed text, so a user can't forge a turn.
"""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tokenizers

from server.backbone import TOKENIZER_FILE
from server.tokens import Ids, is_blank, normalize

PROMPT_TOKENS = 256
# Every candidate pays for the backward target, so a long message is scored on its end.
BACKWARD_TOKENS = 48
LONGEST_TOKEN = 32  # characters; a bound on how much of a long turn is worth tokenizing


class ChatTokenizer:
    def __init__(self, backbone: Path, size: int) -> None:
        """`size` is the backbone's output width, which may exceed the tokenizer's."""
        codec = self._codec = tokenizers.Tokenizer.from_file(str(backbone / TOKENIZER_FILE))
        codec.no_padding()
        codec.no_truncation()
        codec.encode_special_tokens = True  # a typed <|im_end|> stays text
        self.size = size
        self.end = self._encode("\n")[-1]
        self._forward = (*codec.encode("Chat").ids, self.end)
        self._backward = (*codec.encode("Backwards").ids, self.end)
        self._labels = self._encode("A:"), self._encode("B:")

        texts = codec.decode_batch([[token] for token in range(size)])
        unspeakable = np.array([not text or any(map(_is_unspeakable, text)) for text in texts])
        unspeakable[self.end] = False
        self.banned = np.flatnonzero(unspeakable)
        self.blank = np.flatnonzero([is_blank(text) for text in texts])

    def fit(self, turns: Sequence[str]) -> tuple[list[str], bool]:
        seen, cut = self._newest(turns)
        return [self.text(ids) for ids in seen], cut

    def prompt(self, turns: Sequence[str]) -> Ids:
        seen, _ = self._newest(turns)
        lines = [(*self._labels[number % 2], *ids, self.end) for number, ids in enumerate(seen)]
        return sum(lines, self._forward) + self._labels[len(seen) % 2]

    def backward_prompt(self, reply: str) -> Ids:
        (ids,), _ = self._newest([reply])
        return (*self._backward, *self._labels[1], *ids, self.end, *self._labels[0])

    def target(self, turn: str) -> Ids:
        return (*self._encode(f" {normalize(turn)}"), self.end)

    def backward_target(self, message: str) -> Ids:
        return self.target(message)[-BACKWARD_TOKENS:]

    def text(self, ids: Sequence[int]) -> str:
        return " ".join(self._codec.decode(list(ids)).split())

    def _encode(self, text: str) -> Ids:
        return tuple(self._codec.encode(text, add_special_tokens=False).ids)

    def _newest(self, turns: Sequence[str]) -> tuple[list[Ids], bool]:
        """The whole turns that fit a prompt, or else the last one's end; and whether any is cut."""
        label = max(map(len, self._labels))
        room = PROMPT_TOKENS - len(self._forward) - label
        seen: list[Ids] = []
        for turn in reversed(turns):
            room -= label + 1
            whole = normalize(turn)
            tail = whole[-PROMPT_TOKENS * LONGEST_TOKEN :]
            ids = self._encode(f" {tail}")
            if len(ids) > room or tail != whole:
                return seen[::-1] or [ids[-room:]], True
            room -= len(ids)
            seen.append(ids)
        return seen[::-1], False


def _is_unspeakable(character: str) -> bool:
    """A control character, or the mark that part of a character decodes to."""
    return character == "\ufffd" or unicodedata.category(character) == "Cc"
