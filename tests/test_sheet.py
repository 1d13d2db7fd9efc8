import csv

import pytest

from server.errors import RejoinderError
from training.data.batches import Pair
from training.evaluation.sheet import SHEET_FILE, score_sheet, sign_test, write_sheet

PAIRS = [Pair(('=1+1, "café"', "Hi;\nthere", "Hello"), 2)] * 10


@pytest.fixture
def sheet(tmp_path):
    write_sheet(tmp_path, PAIRS, {"old": ["@plain"] * 10, "new": ["Rich"] * 10})
    return tmp_path / SHEET_FILE


def read(sheet):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def save(sheet, rows, encoding="utf-8", **dialect):
    with sheet.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def filled(sheet):
    """`new` is more informative in all rows but the last, which is left blank."""
    header, *rows = read(sheet)
    for row in rows[:-1]:
        row[4:] = ["A" if row[2] == "Rich" else " b", "Tie"]
    return header, rows


def test_the_sheet_is_blind_and_holds_no_formula(sheet):
    _, *rows = read(sheet)
    assert sorted(row[2] for row in rows) == ["'@plain"] * 5 + ["Rich"] * 5
    assert rows[0][1] == '\'=1+1, "café"\nHi;\nthere'
    assert not {"old", "new"} & {cell for row in read(sheet) for cell in row}


@pytest.mark.parametrize(
    "dialect",
    [{}, {"delimiter": ";", "encoding": "cp1252"}, {"delimiter": "\t"}, {"quoting": csv.QUOTE_ALL}],
)
def test_a_sheet_scores_the_same_however_it_was_saved(sheet, dialect):
    header, rows = filled(sheet)
    save(sheet, [["My ratings"], [h.title() for h in header], [], *rows[::-1], [""] * 6], **dialect)
    informative, relevant = (list(row.values()) for row in score_sheet(sheet))
    assert informative == ["more informative", "0", "9", "0", "1", "0.004"]
    assert relevant == ["more relevant", "0", "0", "9", "1", "1.000"]


@pytest.mark.parametrize(
    ("column", "cell", "cause"), [(4, "both", "must be A, B or tie"), (0, "2", "repeated")]
)
def test_a_bad_row_is_refused(sheet, column, cell, cause):
    header, rows = filled(sheet)
    rows[0][column] = cell
    save(sheet, [header, *rows])
    with pytest.raises(RejoinderError, match=rf"line \d+: .*{cause}"):
        score_sheet(sheet)


def test_an_unfilled_sheet_is_refused(sheet):
    with pytest.raises(RejoinderError, match="no answers"):
        score_sheet(sheet)


def test_the_sign_test():
    assert sign_test(4, 1) == sign_test(1, 4) == 2 * (1 + 5) / 32
