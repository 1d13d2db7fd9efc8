"""What the training and evaluation commands share."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from server.manifest import SHIPPED


def parse_as[Options: BaseModel](
    kind: type[Options], parser: argparse.ArgumentParser, arguments: Sequence[str]
) -> Options:
    try:
        return kind(**vars(parser.parse_args(arguments)))
    except ValidationError as error:
        first = error.errors()[0]
        parser.error(f"--{str(first['loc'][0]).replace('_', '-')}: {first['msg']}")


def find_bundle(name: Path) -> Path:
    """A folder, or else the name of a shipped model."""
    places = (name, SHIPPED / name, SHIPPED / "baselines" / name)
    return next((place for place in places if place.is_dir()), name)
