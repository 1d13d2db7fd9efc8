"""`python -m server`: the API, and the UI on the same port."""

import argparse
import sys
from collections.abc import Sequence
from typing import get_args

import uvicorn

from server.api import create_app
from server.device import Device
from server.engine import OFFLINE_MODEL, PREFERRED_MODEL, Engine
from server.errors import RejoinderError
from server.manifest import SHIPPED


def port(text: str) -> int:
    if not 0 <= int(text) < 2**16:
        raise ValueError(text)
    return int(text)


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m server", description="Serve Rejoinder.")
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="default: %(default)s, this machine only")
    add("--port", type=port, default=8000, help="default: %(default)s")
    add("--models", metavar="DIR", default=SHIPPED, help="a folder of bundles (default: ours)")
    add("--model", metavar="NAME", help=f"default: {PREFERRED_MODEL}, {OFFLINE_MODEL} or the first")
    add(
        "--backbone",
        metavar="DIR",
        action="append",
        default=[],
        help="a copy of a chat model's backbone, to use in place of the hub; may be repeated",
    )
    add("--device", choices=get_args(Device), default="auto", help="auto: CUDA if it loads")
    add("--no-ui", action="store_true", help="serve the API alone")
    options = parser.parse_args(arguments)
    try:
        engine = Engine(options.models, options.model, options.device, options.backbone)
    except RejoinderError as error:
        sys.exit(f"error: {error}")
    app = create_app(engine)
    if not options.no_ui:
        from ui.app import mount_ui  # Gradio takes seconds to import

        mount_ui(app, engine)
    uvicorn.run(app, host=options.host, port=options.port, access_log=False)


if __name__ == "__main__":
    main(sys.argv[1:])
