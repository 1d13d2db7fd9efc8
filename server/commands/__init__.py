"""The `rejoinder` command."""

import argparse
from collections.abc import Sequence

from server.commands import chat, cluster, serve, simulate
from server.commands.options import add_engine_options
from server.errors import exit_status

COMMANDS = {"serve": serve, "cluster": cluster, "chat": chat, "simulate": simulate}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="rejoinder", description="Small dialogue models.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_options(command)
        add_engine_options(command)
    options = parser.parse_args(arguments)
    return exit_status(lambda: COMMANDS[options.command].run(options))
