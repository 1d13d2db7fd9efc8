"""The public corpora as the chat family sees them.

A CPU gets through a fraction of them, so that fraction is the tidiest, and mostly everyday life.
"""

import re
import zlib
from collections import Counter
from dataclasses import replace
from pathlib import Path

from training.data.conversations import Conversation, Corpus, Turns
from training.data.corpora import SOURCES
from training.data.download import public_corpus
from training.data.reading.files import read_file

# Model-written. The corpora have few greetings, short messages, questions or requests.
SMALL_TALK = Path(__file__).with_name("small_talk.jsonl")
SMALL_TALK_NAME = "Rejoinder small talk"
SMALL_TALK_REPEATS = 6
FINISHED_SHARE = 0.75
STOCK_DIVISOR = 10

_WORD = re.compile(r"\b[a-z]+\b")
_SLIP = re.compile(
    r"""
    \b(?: i | u | ur | alot | [Ii]m | [Ii]ve | [Dd](?:o|id|oes)nt | [Cc]ant | [Ii]snt | [Ww]asnt
        | [TtWw]hats | [Yy]oure )\b
    | \s[,.?!] | [a-z][,.?!][A-Za-z] | [.?!]\s[a-z]
    """,
    re.VERBOSE,
)
# These fit almost any message, so at low noise they crowd out everything else.
_STOCK = re.compile(
    r"""
    (?:^|[.,!?]\s) that(?:'?s|\sis|\ssounds) \b | \boh\sno\b | \bI\shope\b | sorry\sto\shear
    | \bI\sdid(?:n't|\snot)\sknow | \bnot\ssure\b
    """,
    re.VERBOSE | re.IGNORECASE,
)


def _lowercase_words(turns: Turns) -> set[str]:
    return set(_WORD.findall(" ".join(turns)))


def is_tidy(turns: Turns, spread: Counter[str]) -> bool:
    """Written with care. A word that no other conversation has is most often a typing slip."""
    return (
        all(turn[0].isupper() and not _SLIP.search(turn) for turn in turns)
        and sum(turn[-1] in ".!?" for turn in turns) >= FINISHED_SHARE * len(turns)
        and all(spread[word] > 1 for word in _lowercase_words(turns))
    )


def has_stock_reply(turns: Turns) -> bool:
    return any(map(_STOCK.search, turns[1:]))


def chat_corpus() -> Corpus:
    """Only the weights differ from the paper family's, so both hold out the same conversations."""
    public = public_corpus()
    percents = {source.name: source.chat_percent for source in SOURCES}
    spread = Counter(word for c in public.conversations for word in _lowercase_words(c.turns))

    def weigh(c: Conversation) -> Conversation:
        percent = percents[c.source] / (STOCK_DIVISOR if has_stock_reply(c.turns) else 1)
        drawn = zlib.crc32(c.turns[1].encode()) % 100 < percent
        return replace(c, repeats=int(drawn and is_tidy(c.turns, spread)))

    own = [
        Conversation(t, 1 if has_stock_reply(t) else SMALL_TALK_REPEATS, SMALL_TALK_NAME)
        for t in read_file(SMALL_TALK).conversations
    ]
    return Corpus([*public.sources, SMALL_TALK_NAME], [*map(weigh, public.conversations), *own])
