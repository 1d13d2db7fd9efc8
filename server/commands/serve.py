"""Serve the API, and the UI on the same port."""

from argparse import ArgumentParser, Namespace

from server.commands.options import open_engine


def port(text: str) -> int:
    if not 0 <= int(text) < 2**16:
        raise ValueError(text)
    return int(text)


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="default: %(default)s, this machine only")
    add("--port", type=port, default=8000, help="default: %(default)s")
    add("--no-ui", action="store_true", help="serve the API alone")


def run(options: Namespace) -> None:
    # The other commands need not wait for these imports.
    import uvicorn

    from server.api import create_app

    engine = open_engine(options)
    app = create_app(engine)
    if not options.no_ui:
        from ui.app import mount_ui

        mount_ui(app, engine)
    uvicorn.run(app, host=options.host, port=options.port, access_log=False)
