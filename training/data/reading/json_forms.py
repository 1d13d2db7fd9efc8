"""JSON and JSONL: lists of turns, OpenAI's messages, ShareGPT and ConvoKit."""

import json
import re
from collections.abc import Iterator
from typing import Any

from training.data.reading.record import FileRecord, Line
from training.data.reading.threads import Threads, is_utterance

FORMS = {"turns": "lists of turns", "messages": "OpenAI", "conversations": "ShareGPT"}
SPEAKER_KEYS = ("role", "from", "speaker")
TEXT_KEYS = ("content", "value", "text")
EXPECTED = 'expected a list of turns, or an object with "turns", "messages" or "conversations"'

_GAP = re.compile(r"[\s\ufeff]*")  # joined files keep their byte-order marks
_COMMA = re.compile(r"\s*[\[,]\s*")
_decode = json.JSONDecoder().raw_decode


def read_json(text: str, record: FileRecord) -> None:
    threads, forms = Threads(record), dict[str, None]()
    for number, value in _records(text, record):
        if is_utterance(value):
            forms["ConvoKit"] = None
            threads.add(value, Line(number, _text(value["text"], number, record)))
            continue
        keys = [key for key in FORMS if key in value] if isinstance(value, dict) else []
        if len(keys) > 1:
            raise record.error(number, f'it has both "{keys[0]}" and "{keys[1]}". Keep one.')
        turns = value[keys[0]] if keys else value
        if not isinstance(turns, list):
            raise record.error(number, f'"{keys[0]}" is not a list.' if keys else f"{EXPECTED}.")
        forms[FORMS[keys[0] if keys else "turns"]] = None
        if not turns:
            record.skipped.add("empty conversations", number)
        record.add([line for turn in turns for line in _turn(turn, number, record)])
    threads.finish()
    record.format = ", ".join(forms)


def _records(text: str, record: FileRecord) -> Iterator[tuple[int, Any]]:
    """Each value in the file, or each item of one that lists many, with its line."""
    number, counted = 1, 0

    def line_at(place: int) -> int:
        nonlocal number, counted
        number, counted = number + text.count("\n", counted, place), place
        return number

    def after(gap: re.Pattern[str], place: int) -> int:
        return match.end() if (match := gap.match(text, place)) else place

    end = 0
    while (start := after(_GAP, end)) < len(text):
        try:
            value, end = _decode(text, start)
        except (ValueError, RecursionError) as error:
            raise record.error(
                line_at(start), f"the JSON that starts here is invalid: {error}."
            ) from error
        if not isinstance(value, list) or not value or _is_turn(value[0]):
            yield line_at(start), value
            continue
        count, value = len(value), None
        for _ in range(count):  # again, for the items' lines
            place = after(_COMMA, start)
            item, start = _decode(text, place)
            yield line_at(place), item


def _is_turn(value: object) -> bool:
    if isinstance(value, dict):
        return any(key in value for key in TEXT_KEYS) and not (
            is_utterance(value) or any(key in value for key in FORMS)
        )
    return not isinstance(value, list)


def _turn(turn: object, number: int, record: FileRecord) -> Iterator[Line]:
    if not isinstance(turn, dict):
        yield Line(number, _text(turn, number, record))
        return
    speaker = next((str(turn[key]) for key in SPEAKER_KEYS if turn.get(key) is not None), "")
    content = next((turn[key] for key in TEXT_KEYS if key in turn), None)
    if not content and (turn.get("tool_calls") or turn.get("function_call")):
        record.skipped.add("tool calls", number)
        return
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else part for part in content]
        for _ in range(parts.count(None)):
            record.skipped.add("parts that are not text", number)
        content = " ".join(_text(part, number, record) for part in parts if part is not None)
    if content is None:
        raise record.error(number, 'a turn has no "content", "value" or "text".')
    yield Line(number, _text(content, number, record), speaker.strip().casefold())


def _text(value: object, number: int, record: FileRecord) -> str:
    if not isinstance(value, str):
        raise record.error(number, f"a turn must be text, not {json.dumps(value)[:40]}.")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise record.error(number, "a turn holds half of a Unicode surrogate pair.") from error
    return value
