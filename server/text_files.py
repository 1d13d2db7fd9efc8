"""Read a user's text file."""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from server.errors import RejoinderError


def read_text(path: Path) -> str:
    """UTF-8, gzipped if it is named so, with every kind of line break as a newline."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            return file.read()
    except UnicodeDecodeError as error:
        number = len(error.object[: error.start + 1].splitlines())
        raise RejoinderError(f"{path}, line {number}: not UTF-8. Save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise RejoinderError(f"Can't read {path}: {cause}.") from error


def lines(text: str) -> Iterator[str]:
    """With their newlines. `str.splitlines` would also break at characters that a turn may hold."""
    return (match[0] for match in re.finditer(".*\n|.+", text))
