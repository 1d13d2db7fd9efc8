"""Word-level judgements of a turn: dull, repeated or parroted."""

import re
from collections.abc import Sequence
from functools import lru_cache

from server.tokens import normalize

DULL_REPLIES = (
    "I don't know.",
    "I have no idea.",
    "I don't know what you're talking about.",
    "I'm not sure.",
    "Me too.",
    "Ok.",
    "Yes.",
    "No.",
)
REPEAT_SHARE = 0.8
PARROT_SHARE = 0.6


def words(text: str) -> list[str]:
    """Without case or punctuation. Text that has no words, such as an emoji, counts as one."""
    plain = normalize(text).casefold().replace("'", "")
    return re.findall(r"\w+", plain) or [plain]


@lru_cache(maxsize=16)
def _spellings(replies: tuple[str, ...]) -> list[list[str]]:
    return [words(reply) for reply in replies]


def is_dull(text: str, dull_replies: tuple[str, ...] = DULL_REPLIES) -> bool:
    return words(text) in _spellings(dull_replies)


class Said:
    """Earlier turns, to hold new ones against."""

    def __init__(self, turns: Sequence[str]) -> None:
        self._turns = [set(words(turn)) for turn in turns]

    def overlap(self, text: str) -> float:
        """The most words shared with any one turn, as a share of the longer of the two."""
        own = set(words(text))
        return max(len(own & turn) / max(len(own), len(turn)) for turn in self._turns)

    def borrowed(self, text: str) -> float:
        """The share of the text's words that the newest turn has too."""
        own = words(text)
        return sum(word in self._turns[-1] for word in own) / len(own)
