"""The three public corpora: their pinned files, their formats, and what we drop from them."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from server.tokens import is_blank, normalize
from training.data.conversations import Turns

Files = dict[str, str]  # text by path, in the pinned order


@dataclass(frozen=True)
class Source:
    name: str
    credit: str
    licence: str
    root: str  # OWNER/REPOSITORY/COMMIT on GitHub
    extract: Callable[[Files], Iterator[Turns]]
    sha256: str  # of the extracted turns, so that a mirror may anonymise the other columns
    repeats: int = 1  # for the paper family
    chat_percent: int = 100  # of its tidy conversations, for the chat family

    @property
    def paths(self) -> list[str]:
        listing = json.loads(Path(__file__).with_name("corpus_files.json").read_text("utf-8"))
        return list(listing[self.name])


def _rows(text: str) -> Iterator[dict[str, str]]:
    return csv.DictReader(io.StringIO(text, newline=""))


def _self_dialogue(files: Files) -> Iterator[Turns]:
    blocked = set(files["blocked_workers.txt"].split())
    seen = set()
    for path, text in files.items():
        if not path.endswith(".csv"):
            continue
        for row in _rows(text):
            if row.get("Reject") or row["WorkerId"] in blocked or row["AssignmentId"] in seen:
                continue
            seen.add(row["AssignmentId"])
            cells = ((row.get(f"Answer.sentence{n}") or "").strip() for n in range(1, 21))
            yield tuple(cell for cell in cells if cell not in ("", "{}"))


def _empathetic_dialogues(files: Files) -> Iterator[Turns]:
    dialogues = defaultdict(list)
    for text in files.values():
        for row in _rows(text):
            if row["Type"] == "utterance":
                dialogues[row["Dialog_ID"]].append(row["Text"])
    return map(tuple, dialogues.values())


def _topical_chat(files: Files) -> Iterator[Turns]:
    for text in files.values():
        for conversation in json.loads(text).values():
            yield tuple(turn["message"] for turn in conversation["content"])


SOURCES = (
    Source(
        name="Self-dialogue",
        credit="Fainberg et al. 2018",
        licence="BSD-3-Clause",
        root="jfainberg/self_dialogue_corpus/113a1b0ff10308f1227c13a4aaded9bc85577816",
        extract=_self_dialogue,
        sha256="4e1a79090113efd91106ef6c1ce3f5d0ce78c456e02a797b554573cf6ccb4e25",
        chat_percent=10,
    ),
    Source(
        name="EmpatheticDialogues",
        credit="Rashkin et al. 2019",
        licence=(
            "CC BY 4.0, as its publisher states in ParlAI since December 2021; "
            "the older standalone repository still says CC BY-NC 4.0"
        ),
        root="anuradha1992/EmpatheticIntents/0f7e51ac3796d5cd595c688489de2fea22c75041",
        extract=_empathetic_dialogues,
        sha256="71eb9ca9da9de8dfbfcadd3a5226c6700b34238f5181c1c98500caccb3c7d2ad",
        repeats=2,  # the only one about everyday life
    ),
    Source(
        name="Topical-Chat",
        credit="Gopalakrishnan et al. 2019",
        licence="CDLA-Sharing-1.0",
        root="alexa/Topical-Chat/7c939229cbcf6f55f6977b341a5a2f2fe982d53f",
        extract=_topical_chat,
        sha256="8ee24a2246f764b2c4c73c89fac4c0acbdcb155173d0ece286858ad2b64df28f",
    ),
)

_UNWANTED = re.compile(
    r"""
    \b(?: (?:mother)?fuck\w* | (?:bull)?shit(?:s|ty|ting)? | bitch\w* | cunts? | assholes?
        | nigg(?:a|er)\w* | fag(?:got)?s? | sluts? | whores? | retard(?:s|ed)?
        | https? | www | \d{3}\)?[-. ]\d{3}[-. ]\d{4}
    )\b
    | @[\w-]+\.\w
    """,
    re.VERBOSE,
)


def clean(turns: Turns) -> Turns | None:
    """The conversation with tidy spacing, or None if it has profanity, links or contact details."""
    turns = tuple(map(normalize, turns))
    if len(turns) < 2 or any(map(is_blank, turns)) or _UNWANTED.search("\n".join(turns).lower()):
        return None
    return turns
