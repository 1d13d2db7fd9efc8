"""The papers' preference test: a blind sheet of reply pairs, and the score of a filled one."""

import csv
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from server.errors import RejoinderError
from training.data.batches import Pair
from training.data.reading.table import find_table, plain_name

SHEET_FILE, KEY_FILE = "sheet.csv", "sheet-key.json"
QUESTIONS = ("more informative", "more relevant")
TIE = "tie"
SHOWN_TURNS = 4


class Key(BaseModel):
    models: tuple[str, str]
    shown_as_a: dict[str, int]  # by row id, an index into `models`


def _text(cell: str) -> str:
    """A spreadsheet would run a cell that begins with a sign, or recast one that is a number."""
    return cell if cell[:1].isalpha() else f"'{cell}"


def write_sheet(folder: Path, pairs: Sequence[Pair], replies: Mapping[str, Sequence[str]]) -> None:
    """Of the first two models. Each is shown as A in half of the rows."""
    first, second, *_ = replies
    sides = np.random.default_rng(0).permutation(len(pairs)) % 2
    key = Key(models=(first, second), shown_as_a={str(i): s for i, s in enumerate(sides, start=1)})
    with (folder / SHEET_FILE).open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "context", "A", "B", *QUESTIONS])
        for row, (pair, side) in enumerate(zip(pairs, sides, strict=True)):
            shown = [replies[key.models[index]][row] for index in (side, 1 - side)]
            cells = map(_text, ["\n".join(pair.context[-SHOWN_TURNS:]), *shown])
            writer.writerow([row + 1, *cells, *[""] * len(QUESTIONS)])
    (folder / KEY_FILE).write_text(key.model_dump_json(), "utf-8")


def sign_test(wins: int, losses: int) -> float:
    """The two-sided p-value."""
    tail = sum(math.comb(wins + losses, count) for count in range(min(wins, losses) + 1))
    return min(1.0, 2 * tail / (1 << wins + losses))


def score_sheet(path: Path) -> list[dict[str, str]]:
    """A table row per question. The key must lie beside the sheet."""
    try:
        key = Key.model_validate_json(path.with_name(KEY_FILE).read_bytes())
    except (FileNotFoundError, ValidationError) as error:
        raise RejoinderError(f"{path} needs its {KEY_FILE} in the same folder.") from error
    tallies: dict[str, Counter[int | str]] = {question: Counter() for question in QUESTIONS}
    unseen = dict(key.shown_as_a)
    for place, row in _read(path):
        if (side := unseen.pop(row["id"], None)) is None:
            raise RejoinderError(f"{place}: the id {row['id']!r} is repeated, or not in the key.")
        meanings: dict[str, int | str] = {"a": side, "b": 1 - side, TIE: TIE, "": ""}
        for question, tally in tallies.items():
            if (vote := row[question]) not in meanings:
                raise RejoinderError(f"{place}: {question} must be A, B or {TIE}, not {vote!r}.")
            tally[meanings[vote]] += 1
    if all(tally.keys() <= {""} for tally in tallies.values()):
        raise RejoinderError(f"{path} has no answers. Put A, B or {TIE} in its last two columns.")
    return [
        {
            "Question": question,
            f"`{key.models[0]}`": str(tally[0]),
            f"`{key.models[1]}`": str(tally[1]),
            "Tie": str(tally[TIE]),
            "Unanswered": str(tally[""] + len(unseen)),
            "Sign test p": f"{sign_test(tally[0], tally[1]):.3f}",
        }
        for question, tally in tallies.items()
    ]


def _read(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    # Only the ids and the answers are read, and they are ASCII however the rest was saved.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    columns = {plain_name(name): name for name in ("id", *QUESTIONS)}
    if not (table := find_table(text, path, lambda names: columns.keys() <= set(names))):
        wanted = ", ".join(columns.values())
        raise RejoinderError(f"{path} has no header with {wanted}. Save it as UTF-8 CSV.")
    for number, cells in table.rows:
        row = dict(zip(table.names, cells, strict=False))
        answers = {name: row.get(plain, "").lower() for plain, name in columns.items()}
        yield f"{path}, line {number}", answers
