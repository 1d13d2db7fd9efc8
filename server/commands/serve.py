"""Serve the API, and the UI on the same port."""

import os
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from socket import socket
from typing import TYPE_CHECKING

from server.commands.options import open_engine
from server.engine import Engine
from server.errors import RejoinderError

if TYPE_CHECKING:
    from fastapi import FastAPI

KEY_VARIABLE = "REJOINDER_API_KEY"
MAX_QUEUE = 1000


def port(text: str) -> int:
    if not 0 <= int(text) < 2**16:
        raise ValueError(text)
    return int(text)


def queue(text: str) -> int:
    if not 0 <= int(text) <= MAX_QUEUE:
        raise ValueError(text)
    return int(text)


def add_options(parser: ArgumentParser) -> None:
    add_server_options(parser)
    parser.add_argument("--no-ui", action="store_true", help="serve the API alone")


def add_server_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="default: %(default)s, this machine only")
    add("--port", type=port, default=8000, help="default: %(default)s")
    add(
        "--allow-host",
        metavar="NAME",
        type=str.lower,
        action="append",
        default=[],
        help="a domain name that this server is reached by; may be repeated",
    )
    add(
        "--queue",
        metavar="N",
        type=queue,
        default=64,
        help="requests that may wait, for each family (default: %(default)s)",
    )


def open_app(options: Namespace) -> tuple[FastAPI, Engine]:
    # The other commands need not wait for these imports.
    from server.api import create_app
    from server.guard import Access

    engine = open_engine(options, options.queue)
    access = Access(api_key(), options.allow_host, options.host.lower())
    return create_app(engine, access), engine


def api_key() -> str | None:
    key = os.environ.get(KEY_VARIABLE)
    if key is not None and not key.strip():
        # Most likely a secret that failed to expand, and an open server would be a surprise.
        raise RejoinderError(f"{KEY_VARIABLE} is empty. Give it a value, or unset it.")
    return key and key.strip()


def run(options: Namespace) -> None:
    import uvicorn

    app, engine = open_app(options)
    hang_up = None
    if not options.no_ui:
        from ui.app import mount_ui

        hang_up = mount_ui(app, engine)

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket] | None = None) -> None:
            if hang_up:
                hang_up()
            await super().shutdown(sockets)

    with suppress(KeyboardInterrupt):  # Ctrl-C is how a server is meant to stop
        Server(uvicorn.Config(app, options.host, options.port, access_log=False)).run()
