"""ConvoKit's utterances, which name their parents and so form trees."""

from typing import Any

from training.data.reading.record import FileRecord, Line

PARENT_KEYS = ("reply_to", "reply-to")
# Whole paths would make a long thread with many branches quadratic.
BRANCH_CONTEXT = 8


def is_utterance(value: object) -> bool:
    links = ("conversation_id", *PARENT_KEYS)
    return isinstance(value, dict) and "text" in value and any(key in value for key in links)


class Threads:
    def __init__(self, record: FileRecord) -> None:
        self._record = record
        self._lines: dict[str, Line] = {}
        self._parents: dict[str, str] = {}

    def add(self, utterance: dict[str, Any], line: Line) -> None:
        if utterance.get("id") is None:
            raise self._record.error(line.number, 'the utterance has no "id".')
        if (name := str(utterance["id"])) in self._lines:
            earlier = self._lines[name].number
            raise self._record.error(line.number, f"the id {name!r} is also on line {earlier}.")
        self._lines[name] = line
        for key in PARENT_KEYS:
            if utterance.get(key) not in (None, ""):
                self._parents[name] = str(utterance[key])

    def finish(self) -> None:
        """A conversation per branch. A later branch repeats a few turns before it as context."""
        children: dict[str | None, list[str]] = {}
        for name, line in self._lines.items():
            if name in self._parents and self._parents[name] not in self._lines:
                self._record.changed.add("replies to a missing turn, read as openings", line.number)
                del self._parents[name]
            children.setdefault(self._parents.get(name), []).append(name)
        unread = dict(self._lines)
        branches: list[tuple[list[Line], str]] = [([], n) for n in children.get(None, [])[::-1]]
        while branches:
            path, name = branches.pop()
            path.append(unread.pop(name))
            if name not in children:
                self._record.add(path)
                continue
            first, *others = children[name]
            branches += [(path[-BRANCH_CONTEXT:], other) for other in others[::-1]]
            branches.append((path, first))
        for line in unread.values():
            raise self._record.error(line.number, "its chain of replies goes round in a circle.")
