"""Replies that someone has sorted into good and bad ones."""

from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from server.errors import RejoinderError, sentence
from server.schemas import MAX_CANDIDATES, Text
from server.text_files import lines, read_text
from server.tokens import is_blank


class Preference(BaseModel):
    context: list[Text] = Field(min_length=1)
    good: list[Text] = Field(min_length=1, max_length=MAX_CANDIDATES)
    bad: list[Text] = Field(min_length=1, max_length=MAX_CANDIDATES)


def read_preferences(path: Path) -> list[Preference]:
    found = []
    for number, line in enumerate(lines(read_text(path)), start=1):
        if not is_blank(line):
            try:
                found.append(Preference.model_validate_json(line))
            except ValidationError as error:
                raise RejoinderError(f"{path}, line {number}: {sentence(error)}") from error
    if not found:
        raise RejoinderError(f'{path} is empty. Each line needs "context", "good" and "bad".')
    return found
