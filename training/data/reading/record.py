"""What one file gave, and what in it was not used as it stood."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from server.errors import RejoinderError
from server.tokens import is_blank, normalize
from training.data.conversations import Turns

NOT_SPEAKERS = {"system", "developer", "tool", "function", "function_call", "observation"}
LINES_SHOWN = 5


class Line(NamedTuple):
    """A turn as the file has it."""

    number: int
    text: str
    speaker: str = ""


class Tally:
    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._lines: dict[str, list[int]] = {}

    def add(self, what: str, line: int) -> None:
        self._counts[what] = self._counts.get(what, 0) + 1
        if len(lines := self._lines.setdefault(what, [])) < LINES_SHOWN and line not in lines:
            lines.append(line)

    def report(self) -> list[dict[str, object]]:
        return [
            {"what": what, "count": count, "first_lines": self._lines[what]}
            for what, count in self._counts.items()
        ]

    def __str__(self) -> str:
        return "; ".join(
            f"{what}: {count:,}, from line {self._lines[what][0]}"
            for what, count in self._counts.items()
        )


class FileRecord:
    def __init__(self, path: Path) -> None:
        self.path, self.format = path, ""
        self.conversations: list[Turns] = []
        self.skipped, self.changed = Tally(), Tally()

    def error(self, line: int, cause: str) -> RejoinderError:
        return RejoinderError(f"{self.path}, line {line}: {cause}")

    def add(self, lines: Iterable[Line]) -> None:
        """One conversation. It is cut at a blank turn, whose neighbours are not a pair."""
        turns = self._join(filter(self._spoken, lines))
        for blank, group in groupby(turns, lambda turn: is_blank(turn.text)):
            run = list(group)
            if blank:
                for turn in run:
                    self.skipped.add("blank turns, which end a conversation", turn.number)
            elif len(run) == 1:
                self.skipped.add("lone turns, which give no pair", run[0].number)
            else:
                # So that spacing can't change a conversation's split.
                self.conversations.append(tuple(normalize(turn.text) for turn in run))

    def _spoken(self, line: Line) -> bool:
        if line.speaker in NOT_SPEAKERS:
            self.skipped.add(f"{line.speaker} messages", line.number)
        return line.speaker not in NOT_SPEAKERS

    def _join(self, lines: Iterable[Line]) -> Iterable[Line]:
        """A model must not learn to answer itself."""
        for speaker, group in groupby(lines, lambda line: line.speaker):
            run = list(group)
            if not speaker or len(run) == 1:
                yield from run
                continue
            for line in run[1:]:
                self.changed.add("turns joined to the same speaker's last", line.number)
            yield Line(run[0].number, " ".join(line.text for line in run), speaker)

    def report(self) -> dict[str, object]:
        return {
            "path": str(self.path),
            "format": self.format,
            "conversations": len(self.conversations),
            "turns": sum(map(len, self.conversations)),
            "skipped": self.skipped.report(),
            "changed": self.changed.report(),
        }
