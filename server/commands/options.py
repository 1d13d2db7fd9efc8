"""The options that the commands share."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import Any, get_args

from pydantic import BaseModel

from server.device import SERVED, Device, Precision
from server.engine import OFFLINE_MODEL, PREFERRED_MODEL, Engine
from server.manifest import SHIPPED
from server.schemas import Sampling


def add_engine_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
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
    add(
        "--precision",
        choices=get_args(Precision),
        default=SERVED.precision,
        help="on a CPU: %(default)s (the default) is faster, and float32 matches PyTorch",
    )


def open_engine(options: Namespace, queue: int | None = None) -> Engine:
    return Engine(
        options.models, options.model, options.device, options.backbone, options.precision, queue
    )


def add_field_options(parser: ArgumentParser, request: type[BaseModel], **kinds: type) -> None:
    for name, kind in kinds.items():
        option, meaning = f"--{name.replace('_', '-')}", request.model_fields[name].description
        if kind is bool:
            parser.add_argument(option, action=BooleanOptionalAction, help=meaning)
        else:
            parser.add_argument(option, type=kind, metavar=kind.__name__.upper(), help=meaning)


def add_sampling_options(parser: ArgumentParser) -> None:
    add_field_options(
        parser,
        Sampling,
        candidates=int,
        noise_scale=float,
        mmi_weight=float,
        max_tokens=int,
        avoid_repeats=bool,
    )


def given_fields(options: Namespace, request: type[BaseModel]) -> dict[str, Any]:
    return {k: v for k, v in vars(options).items() if k in request.model_fields and v is not None}
