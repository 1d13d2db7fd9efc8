"""From the paths that the user named to a corpus."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from server.errors import RejoinderError
from server.text_files import read_text
from training.data.conversations import Conversation, Corpus
from training.data.reading.columns import Columns, read_columns
from training.data.reading.json_forms import read_json
from training.data.reading.plain import read_plain
from training.data.reading.record import FileRecord

JSON, TABLES, TEXT = {".json", ".jsonl", ".ndjson"}, {".csv", ".tsv"}, {".txt"}
# What comes in a corpus's folder beside the conversations.
NOT_DATA = re.compile(r"readme|licen[cs]e|dialogues_(act|emotion|topic)", re.IGNORECASE)
CONVOKIT_DATA = "utterances.jsonl"
CONVOKIT_EXTRAS = {"conversations.json", "corpus.json", "index.json", "speakers.json", "users.json"}
# A chat log can open with a bracket too: "[10:02] Hi".
OPENS_AS_JSON = re.compile(r'\s*(\{\s*"|\[\s*[\[{"])')


@dataclass
class Reading:
    files: list[FileRecord] = field(default_factory=list)
    ignored: list[Path] = field(default_factory=list)  # in a folder, but not data

    def corpus(self) -> Corpus:
        conversations = [Conversation(turns) for file in self.files for turns in file.conversations]
        return Corpus([file.path.name for file in self.files], conversations)

    def notes(self) -> list[str]:
        return [f"Ignored {path}." for path in self.ignored] + [
            f"{file.path}: {verb} {tally}."
            for file in self.files
            for verb, tally in (("skipped", str(file.skipped)), ("has", str(file.changed)))
            if tally
        ]


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_file(path: Path, columns: Columns | None = None) -> FileRecord:
    record, text = FileRecord(path), read_text(path)
    if _suffix(path) in TABLES:
        read_columns(text, record, columns or Columns())
    elif _suffix(path) in JSON or OPENS_AS_JSON.match(text):
        read_json(text, record)
    elif _suffix(path) in TEXT:
        read_plain(text, record)
    else:
        kinds = ", ".join(sorted(JSON | TABLES | TEXT))
        raise RejoinderError(f"Can't tell the format of {path}. End its name with one of {kinds}.")
    if not record.conversations:
        skipped = f" Skipped {record.skipped}." if str(record.skipped) else ""
        raise RejoinderError(f"{path} holds no conversations of two or more turns.{skipped}")
    return record


def _is_data(path: Path, folder: Path) -> bool:
    name = path.name.removesuffix(".gz")
    return not (
        _suffix(path) not in JSON | TABLES | TEXT
        or NOT_DATA.match(name)
        or any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
        or (name in CONVOKIT_EXTRAS and any(path.parent.glob(f"{CONVOKIT_DATA}*")))
    )


def read_paths(paths: Sequence[Path], columns: Columns | None = None) -> Reading:
    reading = Reading()
    for path in paths:
        found = [path]
        if path.is_dir():
            found = []
            for inside in sorted(filter(Path.is_file, path.rglob("*"))):
                (found if _is_data(inside, path) else reading.ignored).append(inside)
            if not found:
                raise RejoinderError(f"{path} holds no JSON, CSV, TSV or text files to read.")
        reading.files += [read_file(file, columns) for file in found]
    return reading


def read_files(paths: Sequence[Path], columns: Columns | None = None) -> Corpus:
    """The conversations, after saying what was left out."""
    reading = read_paths(paths, columns)
    for note in reading.notes():
        print(note, file=sys.stderr)
    return reading.corpus()
