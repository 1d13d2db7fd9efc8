"""Turn a file of openings into JSONL conversations. Run it again to resume."""

import sys
import threading
from argparse import ArgumentParser, Namespace
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from pydantic import ValidationError
from tqdm import tqdm

from server.commands.options import (
    add_field_options,
    add_sampling_options,
    given_fields,
    open_engine,
)
from server.engine import PAPER_SLOTS, Engine
from server.errors import RejoinderError, sentence
from server.lanes import client_left
from server.schemas import SimulateRequest
from server.text_files import lines, read_text
from server.tokens import is_blank
from server.transcript import transcript_head, transcript_line


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("openings", type=Path, help="a text file with an opening per line")
    add("--out", type=Path, required=True, metavar="FILE", help="a conversation per line")
    add("--overwrite", action="store_true", help="start --out again")
    add("--seed", type=int, default=0, metavar="INT", help="the first one's; each next adds 1")
    add_field_options(parser, SimulateRequest, partner=str, max_turns=int, stop_early=bool)
    add_sampling_options(parser)


def read_openings(path: Path) -> list[str]:
    openings = []
    for number, line in enumerate(lines(read_text(path)), start=1):
        if not is_blank(line):
            try:
                openings += SimulateRequest(opening=[line.strip()]).opening
            except ValidationError as error:
                raise RejoinderError(f"{path}, line {number}: {sentence(error)}") from error
    if not openings:
        raise RejoinderError(f"{path} holds no openings. Put one on each line.")
    return openings


def requests(openings: list[str], usual: SimulateRequest) -> Iterator[SimulateRequest]:
    for seed, opening in enumerate(openings, start=usual.seed or 0):
        yield usual.model_copy(update={"opening": [opening], "seed": seed % 2**64})


def finished(out: Path, wanted: Iterator[SimulateRequest]) -> tuple[int, int]:
    """How many whole lines `out` has, and their size, after checking that they are this job's."""
    count = size = 0
    with out.open("rb") as file:
        for line in file:
            head = transcript_head(request).encode() if (request := next(wanted, None)) else None
            if not head or not (line.startswith(head) or head.startswith(line)):
                raise RejoinderError(
                    f"{out}, line {count + 1} was not made from these openings and options. "
                    "Choose another --out, or add --overwrite."
                )
            if line.endswith(b"\n"):
                count, size = count + 1, size + len(line)
    return count, size


def transcripts(engine: Engine, wanted: Iterator[SimulateRequest]) -> Iterator[str]:
    """In order, though a few are played at once."""
    over = threading.Event()

    def play(request: SimulateRequest) -> str:
        talk = engine.simulate(**dict(request))
        return transcript_line(request, talk.turns, talk.ended)

    with ThreadPoolExecutor(PAPER_SLOTS, initializer=client_left.set, initargs=(over,)) as pool:
        try:
            ahead = deque(pool.submit(play, request) for request in islice(wanted, PAPER_SLOTS))
            while ahead:
                yield ahead.popleft().result()
                ahead.extend(pool.submit(play, request) for request in islice(wanted, 1))
        finally:
            over.set()  # so that Ctrl-C need not wait for those in hand


def run(options: Namespace) -> None:
    out: Path = options.out
    usual = SimulateRequest(opening=["Hi"], **given_fields(options, SimulateRequest))
    openings = read_openings(options.openings)
    if out.exists() and out.samefile(options.openings):
        raise RejoinderError("--out is the file of openings. Choose another.")
    if out.suffix == ".gz":
        raise RejoinderError("--out is written as plain text, so its name can't end in .gz.")
    engine = open_engine(options)
    usual.model = engine.default
    usual.partner = engine.known(usual.partner or engine.default, "partner")
    resuming = out.exists() and not options.overwrite
    done, size = finished(out, requests(openings, usual)) if resuming else (0, 0)
    out.parent.mkdir(parents=True, exist_ok=True)
    rest = islice(requests(openings, usual), done, None)
    with out.open("ab") as file:
        file.truncate(size)
        played = transcripts(engine, rest)
        for line in tqdm(played, initial=done, total=len(openings), unit="conversation"):
            file.write(f"{line}\n".encode())
            file.flush()
    print(f"{out} holds {len(openings):,} conversations.", file=sys.stderr)
