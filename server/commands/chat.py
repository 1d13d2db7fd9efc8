"""Chat in the terminal."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from pydantic import ValidationError

from server.commands.options import add_sampling_options, given_fields, open_engine
from server.errors import sentence
from server.schemas import MAX_HISTORY, Sampling
from server.tokens import is_blank

HELP = "/retry gets another reply, /undo takes back a message, /new starts again, /quit leaves."


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, metavar="INT", help="makes the replies repeatable")
    add_sampling_options(parser)


def typed_lines() -> Iterator[str]:
    """With no prompt in a pipe, so that its output is the replies alone."""
    while True:
        try:
            yield input("> " if sys.stdin.isatty() else "").strip()
        except EOFError:
            return


def run(options: Namespace) -> None:
    sampling = Sampling(**given_fields(options, Sampling))
    engine = open_engine(options)
    print(f"Talking to {engine.default}. {HELP}", file=sys.stderr)
    turns: list[str] = []
    retries = 0
    for line in typed_lines():
        if line == "/quit":
            return
        if line in ("/undo", "/new"):
            turns = turns[:-2] if line == "/undo" else []
        elif line == "/help" or (line == "/retry" and not turns):
            print(HELP, file=sys.stderr)
        elif not is_blank(line):
            *history, message = turns[:-1] if line == "/retry" else [*turns, line]
            retries = retries + 1 if line == "/retry" else 0
            fields = dict(sampling.retried(retries))
            try:
                reply = engine.respond(message, history[-MAX_HISTORY:], **fields).reply
            except ValidationError as error:
                print(sentence(error), file=sys.stderr)
                continue
            turns = [*history, message, reply]
            print(reply, flush=True)
