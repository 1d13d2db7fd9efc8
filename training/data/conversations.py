"""Conversations, their JSONL form, and their split into training, validation and test."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from server.errors import RejoinderError
from server.manifest import DataRecord
from server.tokens import is_blank, normalize

Turns = tuple[str, ...]
Split = Literal["train", "validation", "test"]

TEST_PERCENT = 3
VALIDATION_PERCENT = 2


@dataclass(frozen=True, slots=True)
class Conversation:
    turns: Turns
    repeats: int = 1  # how often one pass over the data shows it
    source: str = ""

    @property
    def split(self) -> Split:
        """Decided by content, so no conversation leaks across splits or moves as data grows."""
        bucket = int(checksum([self.turns]), 16) % 100
        if bucket < TEST_PERCENT:
            return "test"
        return "validation" if bucket < TEST_PERCENT + VALIDATION_PERCENT else "train"


@dataclass(frozen=True)
class Corpus:
    sources: list[str]
    conversations: list[Conversation]

    def part(self, split: Split) -> list[Conversation]:
        return [c for c in self.conversations if c.split == split]

    def record(self) -> DataRecord:
        return DataRecord(
            sources=self.sources,
            conversations=len(self.conversations),
            turns=sum(len(c.turns) for c in self.conversations),
            sha256=checksum(c.turns for c in self.conversations),
        )


def checksum(conversations: Iterable[Turns]) -> str:
    digest = hashlib.sha256()
    for turns in conversations:
        digest.update(json.dumps(turns).encode())
    return digest.hexdigest()


class Line(BaseModel):
    turns: list[str]


def read_files(paths: Sequence[Path]) -> Corpus:
    conversations = [Conversation(turns) for path in paths for turns in read_jsonl(path)]
    return Corpus([path.name for path in paths], conversations)


def read_jsonl(path: Path) -> list[Turns]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise RejoinderError(f"Can't read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise RejoinderError(f"{path}, line {number}: not UTF-8. Save it as UTF-8.") from error
    conversations = [
        _parse(line, f"{path}, line {number}")
        for number, line in enumerate(lines, start=1)
        if line.strip()
    ]
    if not conversations:
        raise RejoinderError(f"{path} holds no conversations.")
    return conversations


def _parse(line: str, place: str) -> Turns:
    try:
        turns = Line.model_validate_json(line).turns
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"].replace("line 1 ", "")])
        raise RejoinderError(
            f'{place}: {cause}. Each line must look like {{"turns": ["Hi", "Hello"]}}.'
        ) from error
    if len(turns) < 2:
        raise RejoinderError(f"{place}: a conversation needs at least two turns.")
    for number, turn in enumerate(turns, start=1):
        if is_blank(turn):
            raise RejoinderError(f"{place}: turn {number} is blank.")
    return tuple(map(normalize, turns))  # so that spacing can't change a conversation's split
