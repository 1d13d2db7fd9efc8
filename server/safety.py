"""Two narrow guards, by English word lists: offensive replies, and statements of self-harm."""

import re
from pathlib import Path

from server.tokens import normalize
from server.words import words

NEUTRAL_REPLY = "Let's talk about something else."
SUPPORT_REPLY = (
    "I'm sorry that you're feeling this way, and I'm glad you said it. I'm only a small chat "
    "program, and you deserve a person who can help. If you are in danger now, please call your "
    "local emergency number. In the US and Canada you can call or text 988, and findahelpline.com "
    "lists free helplines in other countries. If you can, tell someone you trust today."
)
FIXED_REPLIES = {"filtered": NEUTRAL_REPLY, "support": SUPPORT_REPLY}
OFFENSIVE = frozenset(Path(__file__).with_name("offensive_words.txt").read_text("utf-8").split())

_FILLER = r"(?: (?:really|just|honestly|seriously|still|kinda|sometimes|often|actually|so|been))*"
_INTENT = (
    r"(?:want(?:ed)? to|wanna|going to|gonna|plan(?:ning)? (?:to|on)|about to|tried to|urge to"
    r"|(?:thinking|think|thought|thoughts) (?:of|about)|feel like|i will|ill|i might|i should)"
)
_HARM = (
    r"(?:kill(?:ing)?|hang(?:ing)?|hurt(?:ing)?|harm(?:ing)?|cut(?:ting)?|shoot(?:ing)?) my ?self"
    r"(?! (?:a|an|some|off|short|in the foot|laughing)\b)"
    r"|end(?:ing)? (?:my (?:own )?life|it all)|tak(?:e|ing) my (?:own )?life|overdos(?:e|ing)"
)
_SELF_HARM = re.compile(
    rf"\b(?:{_INTENT}{_FILLER} (?:{_HARM})"
    rf"|(?:i|im|i am|ive|i have){_FILLER} (?:"
    r"(?:want to|wanna) (?:die|be dead)(?! (?:of|laughing)\b)|wish i (?:was|were) dead"
    rf"|(?:dont|do not) (?:want to|wanna) (?:be alive|live any ?more)"
    rf"|{_INTENT} (?:commit\w* )?suicide"
    rf"|(?:feel |feeling |have |having )?{_FILLER} ?suicidal|self harm\w*"
    r"|(?:keep|been|started) (?:cutting|hurting|harming) myself"
    r")|kill my ?self(?! laughing))\b"
)


def is_offensive(text: str) -> bool:
    """By whole word, so that Scunthorpe and "class" pass."""
    return not OFFENSIVE.isdisjoint(re.findall(r"[^\W\d_]+", normalize(text).casefold()))


def speaks_of_self_harm(message: str) -> bool:
    return bool(_SELF_HARM.search(" ".join(words(message))))
