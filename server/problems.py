"""Errors as HTTP responses: in our format, or in OpenAI's under `/v1`."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from server.errors import (
    AbandonedError,
    BundleError,
    FieldError,
    OverloadedError,
    UnknownModelError,
)

Json = dict[str, Any]

OPENAI_PREFIX = "/v1"
RETRY_SECONDS = 1
CLIENT_LEFT = 499  # nginx's code; only the metrics see it
MAX_DETAILS = 20


def problem(
    request: Request, status: int, cause: str, kind: str, headers: Mapping[str, str] | None = None
) -> Response:
    return _respond(request, status, [{"loc": [], "msg": cause, "type": kind}], headers)


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        # FastAPI's own handler echoes the input, which may be huge or impossible to encode.
        errors = error.errors()[:MAX_DETAILS]
        return _respond(request, 422, [{k: e[k] for k in ("loc", "msg", "type")} for e in errors])

    @app.exception_handler(400)
    async def unparsed(request: Request, error: Exception) -> Response:
        cause = "The body is not JSON in UTF-8, or is nested too deeply."
        return _respond(request, 422, [{"loc": ["body"], "msg": cause, "type": "json_invalid"}])

    @app.exception_handler(FieldError)
    async def unusable(request: Request, error: FieldError) -> Response:
        detail = {"loc": ["body", error.field], "msg": str(error), "type": error.kind}
        return _respond(request, 422, [detail])

    @app.exception_handler(BundleError)
    async def unreadable(request: Request, error: BundleError) -> Response:
        return problem(request, 503, str(error), "unreadable_model")

    @app.exception_handler(OverloadedError)
    async def overloaded(request: Request, error: OverloadedError) -> Response:
        return problem(request, 503, str(error), "overloaded", {"retry-after": str(RETRY_SECONDS)})

    @app.exception_handler(AbandonedError)
    async def abandoned(request: Request, error: AbandonedError) -> Response:
        return problem(request, CLIENT_LEFT, str(error), "abandoned")


def _respond(
    request: Request, status: int, details: list[Json], headers: Mapping[str, str] | None = None
) -> Response:
    body: Json = {"detail": details}
    if request.scope["path"].startswith(f"{OPENAI_PREFIX}/"):
        status, body = _openai_error(status, details[0])
    return Response(json.dumps(body), status, headers, media_type="application/json")


def _openai_error(status: int, detail: Json) -> tuple[int, Json]:
    """One of our errors, with the status and body that OpenAI would give."""
    unknown = detail["type"] == UnknownModelError.kind
    # A position in broken JSON is a number, and names no field.
    field = next((part for part in detail["loc"][1:2] if isinstance(part, str)), None)
    error = {
        "message": f"{field}: {detail['msg']}" if field else detail["msg"],
        "type": "server_error" if status >= 500 else "invalid_request_error",
        "param": field,
        "code": "model_not_found" if unknown else detail["type"],
    }
    return 404 if unknown else 400 if status == 422 else status, {"error": error}
