"""Errors whose message is written for the user."""


class RejoinderError(Exception):
    """A problem that the user can fix. Commands print it without a traceback."""


class BundleError(RejoinderError):
    """A model folder can't be read."""


class BackboneError(BundleError):
    """A chat model's pretrained weights can't be had."""


class UnknownModelError(RejoinderError):
    """A request's `field` names a model that isn't there."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field
