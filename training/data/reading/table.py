"""A CSV or TSV file as people save one: any usual delimiter, and perhaps a title above it."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from server.errors import RejoinderError
from server.text_files import lines

DELIMITERS = ",;\t|"
HEADER_WITHIN = 30  # lines


class Table(NamedTuple):
    line: int  # of the header
    names: list[str]
    rows: Iterator[tuple[int, list[str]]]  # each with its first line; no empty ones


def plain_name(name: str) -> str:
    """`Conversation ID`, `conversation_id` and `conversationId` are one name."""
    return re.sub(r"[\W_]", "", name.casefold())


def find_table(text: str, path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    rest = lines(text)
    for number, line in enumerate(islice(rest, HEADER_WITHIN), start=1):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            cells = csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)
            if is_header(names := [plain_name(cell) for cell in next(cells)]):
                return Table(number, names, _rows(rest, path, number, delimiter))
    return None


def _rows(
    rest: Iterator[str], path: Path, above: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = above + 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield number, cells
            number = above + reader.line_num + 1
    except csv.Error as error:
        cause = str(error).replace("\t", "tab")
        raise RejoinderError(
            f"{path}, line {number}: {cause}. A cell that opens with a quote must end with one, "
            "and any quote inside it is doubled."
        ) from error
