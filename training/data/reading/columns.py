"""CSV and TSV: a message and a reply per row, or a turn per row."""

import argparse
import math
from collections.abc import Iterator

from pydantic import BaseModel

from server.errors import RejoinderError
from server.text_files import lines
from training.data.reading.record import FileRecord, Line
from training.data.reading.table import Table, find_table, plain_name

_TALKS = ("conversation", "conv", "dialogue", "dialog", "chat", "thread", "session")
# Each column's usual headers, as `plain_name` spells them.
HEADERS = {
    "message": {"message", "prompt", "question", "input", "query", "context", "user", "human"},
    "reply": {"reply", "response", "answer", "output", "completion", "assistant", "bot"},
    "conversation": {talk + ending for talk in _TALKS for ending in ("", "id")},
    "text": {"text", "utterance", "content", "message"},
    "speaker": {"speaker", "speakerid", "speakeridx", "role", "from", "author", "sender"},
    "order": {"turn", "turnid", "turnindex", "turnnumber", "utteranceidx", "order", "position"},
}
# The columns that each layout needs, and those that it uses if they are there.
LAYOUTS = {("message", "reply"): (), ("conversation", "text"): ("speaker", "order")}
ADVICE = (
    "Name the columns with --message-column and --reply-column, or with --conversation-column "
    "and --text-column."
)

Row = tuple[int, dict[str, str]]


class Columns(BaseModel):
    """The headers that the user named."""

    message_column: str | None = None
    reply_column: str | None = None
    conversation_column: str | None = None
    text_column: str | None = None
    speaker_column: str | None = None
    order_column: str | None = None

    def named(self) -> dict[str, str]:
        given = {role: getattr(self, f"{role}_column") for role in HEADERS}
        return {role: plain_name(name) for role, name in given.items() if name is not None}


def add_column_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("CSV and TSV columns, where the headers don't make it plain")
    for role in HEADERS:
        group.add_argument(f"--{role}-column", metavar="NAME")


def _layouts(names: list[str], named: dict[str, str]) -> list[dict[str, list[int]]]:
    """Each layout that this header allows, with every column that could fill each role."""

    def places(role: str) -> list[int]:
        fitting = {named[role]} if role in named else HEADERS[role] - set(named.values())
        return [place for place, name in enumerate(names) if name in fitting]

    return [
        {role: found for role in (*needed, *optional) if (found := places(role))}
        for needed, optional in LAYOUTS.items()
        if named.keys() <= {*needed, *optional} and all(map(places, {*needed, *named}))
    ]


def _choose(table: Table, named: dict[str, str], record: FileRecord) -> dict[str, int]:
    layout, *others = _layouts(table.names, named)
    # A message, a reply and a conversation's id are still a pair per row.
    if others and others[0]["text"] != layout["message"]:
        raise record.error(table.line, f"a row could be a pair or a single turn. {ADVICE}")
    for role, places in layout.items():
        if len(places) > 1:
            rivals = " or ".join(repr(table.names[place]) for place in places)
            cause = f"the {role} could be in {rivals}. Name one with --{role}-column."
            raise record.error(table.line, cause)
    return {role: place for role, (place,) in layout.items()}


def _cells(table: Table, layout: dict[str, int], record: FileRecord) -> Iterator[Row]:
    width = max(place for place, name in enumerate(table.names) if name or place in layout.values())
    for number, cells in table.rows:
        if len(cells) <= max(layout.values()) or any(cells[width + 1 :]):
            raise record.error(
                number,
                f"the row has {len(cells)} cells and the header {width + 1}. "
                "Text that holds the delimiter needs quotes around it.",
            )
        row = {role: cells[place] for role, place in layout.items()}
        if all(plain_name(row[role]) == table.names[place] for role, place in layout.items()):
            record.skipped.add("repeats of the header", number)
        else:
            yield number, row


def _place(number: int, row: dict[str, str], record: FileRecord) -> float:
    """Where a turn comes in its conversation."""
    try:
        if math.isfinite(place := float(row.get("order", number))):
            return place
    except ValueError:
        pass
    raise record.error(number, f"the turn's number is {row['order']!r}, not a number.")


def read_columns(text: str, record: FileRecord, columns: Columns) -> None:
    named = columns.named()
    if not any(named.keys() <= {*needed, *optional} for needed, optional in LAYOUTS.items()):
        raise RejoinderError(f"A row is either a pair or a single turn. {ADVICE}")
    table = find_table(text, record.path, lambda names: bool(_layouts(names, named)))
    if not table:
        first = next(lines(text), "").strip()[:200]
        wanted = f"has {' and '.join(map(repr, named.values()))}" if named else "is known"
        raise record.error(1, f"no header {wanted}; the file begins {first!r}. {ADVICE}")
    for number, line in zip(range(1, table.line), lines(text), strict=False):
        if plain_name(line):
            record.skipped.add("lines above the header", number)
    layout = _choose(table, named, record)
    record.format = "table: " + ", ".join(f"{r} in {table.names[p]!r}" for r, p in layout.items())

    talks: dict[str, dict[float, Line]] = {}
    for number, row in _cells(table, layout, record):
        if "reply" in row:
            record.add([Line(number, row["message"]), Line(number, row["reply"])])
        elif row["conversation"]:
            turn = Line(number, row["text"], row.get("speaker", "").casefold())
            turns = talks.setdefault(row["conversation"], {})
            if (rival := turns.setdefault(_place(number, row, record), turn)) is not turn:
                raise record.error(number, f"line {rival.number} has the same turn number.")
        else:
            raise record.error(number, "the row names no conversation. Fill that column down.")
    for name in list(talks):
        turns = talks.pop(name)  # so that a large file is not held twice
        record.add(turns[place] for place in sorted(turns))
