"""Errors whose message is written for the user."""

import sys
from collections.abc import Callable

from pydantic import ValidationError

INTERRUPTED = 130


class RejoinderError(Exception):
    """A problem that the user can fix. Commands print it without a traceback."""


class BundleError(RejoinderError):
    """A model folder can't be read."""


class BackboneError(BundleError):
    """A chat model's pretrained weights can't be had."""


class OverloadedError(RejoinderError):
    """The queue is full."""


class AbandonedError(RejoinderError):
    """Nobody is waiting for the result any more."""


class FieldError(RejoinderError):
    """A request's `field` is well formed, but can't be served."""

    kind = "value_error"

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class UnknownModelError(FieldError):
    """It names a model that isn't there."""

    kind = "unknown_model"


def sentence(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    field = [str(name).replace("_", " ").capitalize() for name in first["loc"][:1]]
    return ": ".join([*field, first["msg"]]) + "."


def exit_status(work: Callable[[], None]) -> int:
    """Do the work, with no traceback for what the user can put right."""
    try:
        work()
    except (RejoinderError, OSError, ValidationError) as error:
        print(f"error: {sentence(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
