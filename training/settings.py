"""The training command's options."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from pydantic import Field, FiniteFloat

from server.manifest import Method, NetworkKind
from training.arguments import parse_as
from training.data.reading.columns import Columns, add_column_options

DEFAULT_METHOD: Method = "daim"
DEFAULT_MINUTES = 30.0
MAX_BATCH_FACTOR = 64


class Settings(Columns):
    """What decides the weights. A resumed run keeps the ones that it began with."""

    method: Method | None = None
    data: list[Path] = []
    network: NetworkKind | None = None
    backbone: str | None = None
    init: Path | None = None
    minutes: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    steps: int | None = Field(default=None, gt=0)
    batch_factor: int = Field(default=1, gt=0, le=MAX_BATCH_FACTOR)
    seed: int = Field(default=0, ge=0)
    dull_list: Path | None = None
    reward_weights: tuple[FiniteFloat, FiniteFloat, FiniteFloat] | None = None
    reward: str | None = None
    preferences: Path | None = None


class Options(Settings):
    out: Path | None = None
    device: str = "cpu"
    resume: bool = False
    overwrite: bool = False
    check: bool = False

    def settings(self) -> Settings:
        return Settings(**self.model_dump(include=set(Settings.model_fields), exclude_unset=True))


def parse_options(arguments: Sequence[str]) -> Options:
    parser = argparse.ArgumentParser(
        prog="python -m training.train",
        description="Train a dialogue model and export it as a bundle.",
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("--method", choices=get_args(Method), help=f"default: --init's, or {DEFAULT_METHOD}")
    add(
        "--data",
        nargs="+",
        action="extend",
        metavar="PATH",
        help="JSON, JSONL, CSV, TSV or text files, or folders (default: the public corpora)",
    )
    add("--out", metavar="DIR", help="where the bundle goes (default: runs/METHOD)")
    start = parser.add_mutually_exclusive_group().add_argument
    start("--network", choices=get_args(NetworkKind), help="default: the one in the method's paper")
    start("--backbone", metavar="ID_OR_DIR", help="train an adapter on this pretrained Llama")
    start("--init", metavar="BUNDLE", help="go on from this bundle: a folder or a shipped name")
    budget = parser.add_mutually_exclusive_group().add_argument
    budget("--minutes", metavar="N", help=f"for all stages (default: {DEFAULT_MINUTES:.0f})")
    budget("--steps", metavar="N", help="for all stages; repeatable, and resumes exactly")
    add("--batch-factor", metavar="N", help="take N times the usual batches, to fill a GPU")
    add("--seed", metavar="N", help="default: 0")
    add("--device", metavar="D", help="cpu (the default), cuda or cuda:N")
    add("--resume", action="store_true", help="continue the unfinished run for --out")
    add("--overwrite", action="store_true", help="replace a bundle or unfinished run at --out")
    add("--check", action="store_true", help="only read the data and describe it as JSON")
    add("--preferences", metavar="FILE", help="end by learning from these good and bad replies")
    own = parser.add_argument_group("your own rewards, for --method rl").add_argument
    own("--dull-list", metavar="FILE", help="a reply per line, in place of the usual list")
    own("--reward-weights", nargs=3, metavar=("EASE", "FLOW", "COHERENCE"))
    own("--reward", metavar="MODULE:FUNCTION", help="adds function(context, reply) to the reward")
    add_column_options(parser)
    return parse_as(Options, parser, arguments)
