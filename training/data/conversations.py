"""Conversations, and their split into training, validation and test."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from server.manifest import DataRecord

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

    def for_training(self) -> tuple[list[Conversation], list[Conversation]]:
        """Training and validation. A corpus too small to fill either reuses what it has."""
        training = self.part("train") or self.conversations
        return training, self.part("validation") or training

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
