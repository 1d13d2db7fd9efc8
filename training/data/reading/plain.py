"""Text: a turn per line with blank lines between conversations, or DailyDialog's form."""

from itertools import groupby

from server.text_files import lines
from server.tokens import is_blank
from training.data.reading.record import FileRecord, Line

END_OF_TURN = "__eou__"


def read_plain(text: str, record: FileRecord) -> None:
    numbered = (Line(number, line) for number, line in enumerate(lines(text), start=1))
    marked = END_OF_TURN in text
    record.format = "DailyDialog" if marked else "text"
    for blank, block in groupby(numbered, lambda line: is_blank(line.text)):
        if blank:
            continue
        if not marked:
            record.add(block)
            continue
        for number, line, _ in block:
            if END_OF_TURN not in line:
                raise record.error(number, f"it has no {END_OF_TURN}, though other lines do.")
            turns = line.rstrip().removesuffix(END_OF_TURN).split(END_OF_TURN)
            record.add(Line(number, turn) for turn in turns)
