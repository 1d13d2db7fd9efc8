"""The HTTP routes."""

import asyncio
import json
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from fastapi_offline import FastAPIOffline

from server import schemas
from server.engine import Engine
from server.errors import BundleError, FieldError
from server.openai_api import OPENAI_TAG, openai_error, openai_routes

NDJSON = "application/x-ndjson"


def create_app(engine: Engine) -> FastAPI:
    # The usual /docs page loads its scripts from another host.
    app: FastAPI = FastAPIOffline(
        title="Rejoinder",
        summary="Small dialogue models that give specific, varied replies.",
        version=version("rejoinder"),
        redoc_url=None,
        static_url="/docs-assets",
        swagger_ui_parameters={"validatorUrl": None},
    )

    @app.post("/respond")
    async def respond(body: schemas.RespondRequest) -> schemas.Response:
        """Draw a candidate per noise vector, and rank them by mutual information."""
        # A plain `def` would change threads a second time, only to check the response.
        return await asyncio.to_thread(engine.respond, **dict(body))

    @app.post("/rerank")
    def rerank(body: schemas.RerankRequest) -> schemas.Ranking:
        """Score replies that came from anywhere, as `/respond` scores its own."""
        return engine.rerank(**dict(body))

    @app.post(
        "/simulate", response_model=schemas.Simulation, responses={200: {"content": {NDJSON: {}}}}
    )
    def simulate(body: schemas.SimulateBody) -> schemas.Simulation | StreamingResponse:
        """Let two models talk. `model` speaks first, and its scorer rates both sides."""
        fields = body.model_dump(exclude={"stream"})
        if not body.stream:
            return engine.simulate(**fields)
        lines = (event.model_dump_json() + "\n" for event in engine.simulate_stream(**fields))
        return StreamingResponse(lines, media_type=NDJSON)

    @app.get("/models")
    async def models() -> schemas.Models:
        return engine.models()

    @app.get("/health")
    async def health() -> schemas.Health:
        return schemas.Health(status="ok", provider=engine.provider)

    app.include_router(openai_routes(engine))

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        # FastAPI's own handler echoes the input, which may be huge or impossible to encode.
        details = [{key: e[key] for key in ("loc", "msg", "type")} for e in error.errors()]
        return _problem(request, 422, details)

    @app.exception_handler(FieldError)
    async def unusable(request: Request, error: FieldError) -> Response:
        detail = {"loc": ["body", error.field], "msg": str(error), "type": error.kind}
        return _problem(request, 422, [detail])

    @app.exception_handler(BundleError)
    async def unreadable(request: Request, error: BundleError) -> Response:
        return _problem(request, 503, [{"loc": [], "msg": str(error), "type": "unreadable_model"}])

    return app


def _problem(request: Request, status: int, details: list[dict[str, Any]]) -> Response:
    body: object = {"detail": details}
    if OPENAI_TAG in getattr(request.scope.get("route"), "tags", ()):
        status, body = openai_error(status, details[0])
    return Response(json.dumps(body), status, media_type="application/json")
