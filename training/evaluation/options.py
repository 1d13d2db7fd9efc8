"""The evaluation command's options."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

from pydantic import Field

from server.device import Device
from server.schemas import MAX_CANDIDATES, MAX_NOISE, MAX_TURNS
from training.arguments import parse_as
from training.data.reading.columns import Columns, add_column_options

Part = Literal["test", "validation", "all"]
Style = Literal["served", "paper"]

DEFAULT_OPENINGS = 100
VECTORS_MODEL = "distilbert/distilbert-base-uncased"


class Options(Columns):
    models: list[Path] = []
    out: Path | None = None
    data: list[Path] = []
    split: Part | None = None
    limit: int = Field(default=300, ge=1)
    openings: int | None = Field(default=None, ge=0)
    max_turns: int = Field(default=8, ge=1, le=MAX_TURNS)
    decoding: Style = "served"
    noise: float | None = Field(default=None, ge=0, le=MAX_NOISE)
    mmi: list[Path] = []
    float32: list[Path] = []
    vectors: str = VECTORS_MODEL
    language_model: str = "distilbert/distilgpt2"
    sheet_pairs: int = Field(default=100, ge=0)
    device: Device = "cpu"
    overwrite: bool = False
    score: Path | None = None


def parse_options(arguments: Sequence[str]) -> Options:
    parser = argparse.ArgumentParser(
        prog="python -m training.evaluate",
        description="Compare bundles on relevance, diversity, fluency and self-play.",
        argument_default=argparse.SUPPRESS,
    )
    usual, add = Options(), parser.add_argument
    task = parser.add_mutually_exclusive_group(required=True).add_argument
    task("--models", nargs="+", metavar="NAME_OR_DIR", help="the first is the baseline")
    task("--score", metavar="SHEET", help="only score this filled preference sheet")
    add("--out", metavar="DIR", help="where the report and the replies go")
    add("--data", nargs="+", action="extend", metavar="PATH", help="default: the public corpora")
    add("--split", choices=get_args(Part), help="default: test, or all of --data")
    add("--limit", metavar="N", help=f"pairs to answer (default: {usual.limit})")
    add(
        "--openings",
        metavar="N",
        help=f"for self-play (default: --limit, up to {DEFAULT_OPENINGS})",
    )
    add("--max-turns", metavar="N", help=f"for self-play (default: {usual.max_turns})")
    add("--decoding", choices=get_args(Style), help="served (the default), or one argmax reply")
    add("--noise", metavar="X", help="the same logit noise for every model")
    add(
        "--mmi",
        nargs="+",
        metavar="NAME_OR_DIR",
        help=f"add a row that reranks {MAX_CANDIDATES} of this model's served candidates",
    )
    add("--float32", nargs="+", metavar="NAME_OR_DIR", help="add a row for this model without int8")
    add("--vectors", metavar="FILE_OR_ID", help=f"word vectors (default: {usual.vectors}'s)")
    add("--language-model", metavar="ID_OR_DIR", help=f"default: {usual.language_model}")
    add(
        "--sheet-pairs",
        metavar="N",
        help=f"for the first two models (default: {usual.sheet_pairs})",
    )
    add("--device", choices=get_args(Device), help=f"default: {usual.device}")
    add("--overwrite", action="store_true", help="replace an earlier report, and its sheet")
    add_column_options(parser)
    options = parse_as(Options, parser, arguments)
    if options.models and not options.out:
        parser.error("--models needs --out")
    return options
