"""Model-written everyday messages and chats, and model-made labels of the replies to them.

A reply is sensible if an attentive person might say it there: it is grammatical, follows from
what was said, answers a direct question, gets the feeling and the speakers right, and neither
contradicts nor merely repeats an earlier turn. A doubt is a no.
"""

import json
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import fmean

FOLDER = Path(__file__).parent

Answer = tuple[tuple[str, ...], str]  # the turns so far, and the reply


def everyday_messages(split: str) -> list[str]:
    return (FOLDER / f"{split}.txt").read_text("utf-8").splitlines()


def labelled_chats(model: str) -> list[list[str]]:
    """The user's turns in the chats that were held with this model."""
    chats = json.loads((FOLDER / "chats.json").read_text("utf-8"))
    return list(chats.get(model, []))


def validation_contexts() -> list[tuple[str, ...]]:
    """Each point in some recorded chats at which the bot is to speak."""
    chats = map(json.loads, (FOLDER / "validation_chats.jsonl").read_text("utf-8").splitlines())
    return [tuple(turns[: end + 1]) for turns in chats for end in range(0, len(turns), 2)]


@cache
def labels() -> dict[tuple[str, str], bool]:
    """By message and reply."""
    rows = map(json.loads, (FOLDER / "labels.jsonl").read_text("utf-8").splitlines())
    return {(message, reply): sensible for message, reply, sensible in rows}


def share_sensible(answers: Sequence[Answer]) -> str:
    """Replies that have no label yet are printed, as lines to complete and add."""
    keys = [(turns[-1], reply) for turns, reply in answers]
    if missing := [key for key in keys if key not in labels()]:
        print(*(json.dumps([*key, None]) for key in missing), sep="\n", file=sys.stderr)
        return f"{len(missing)} unlabelled"
    return f"{fmean(labels()[key] for key in keys):.0%}"
