"""The HTTP routes."""

import asyncio
import json
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from fastapi_offline import FastAPIOffline

from server import schemas
from server.engine import Engine
from server.errors import BundleError, UnknownModelError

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

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        # FastAPI's own handler echoes the input, which may be huge or impossible to encode.
        details = [{key: e[key] for key in ("loc", "msg", "type")} for e in error.errors()]
        return _problem(422, details)

    @app.exception_handler(UnknownModelError)
    async def unknown(_: Request, error: UnknownModelError) -> Response:
        detail = {"loc": ["body", error.field], "msg": str(error), "type": "unknown_model"}
        return _problem(422, [detail])

    @app.exception_handler(BundleError)
    async def unreadable(_: Request, error: BundleError) -> Response:
        return _problem(503, [{"loc": [], "msg": str(error), "type": "unreadable_model"}])

    return app


def _problem(status: int, details: object) -> Response:
    return Response(json.dumps({"detail": details}), status, media_type="application/json")
