"""The HTTP routes."""

import time
from collections.abc import Iterator
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from server import schemas
from server.engine import Engine
from server.guard import Access, Guard
from server.metrics import Metrics
from server.openai_api import openai_routes
from server.problems import add_error_handlers
from server.workers import streamed, while_connected

NDJSON = "application/x-ndjson"
TIMED = {"/respond", "/rerank", "/simulate", "/v1/chat/completions"}


def create_app(engine: Engine, access: Access | None = None) -> FastAPI:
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
    async def respond(body: schemas.RespondRequest, request: Request) -> schemas.Response:
        """Draw a candidate per noise vector, and rank them by mutual information."""
        return await while_connected(request, lambda: engine.answer(body)[0])

    @app.post("/rerank")
    async def rerank(body: schemas.RerankRequest, request: Request) -> schemas.Ranking:
        """Score replies that came from anywhere, as `/respond` scores its own."""
        return await while_connected(request, lambda: engine.rerank(**dict(body)))

    @app.post(
        "/simulate", response_model=schemas.Simulation, responses={200: {"content": {NDJSON: {}}}}
    )
    async def simulate(
        body: schemas.SimulateBody, request: Request
    ) -> schemas.Simulation | StreamingResponse:
        """Let two models talk. `model` speaks first, and its scorer rates both sides."""
        fields = body.model_dump(exclude={"stream"})
        if not body.stream:
            return await while_connected(request, lambda: engine.simulate(**fields))

        def lines() -> Iterator[str]:
            yield from (f"{e.model_dump_json()}\n" for e in engine.simulate_stream(**fields))

        # The first turn comes before the headers, so that a refusal has its own status.
        rest = lines()
        first = await while_connected(request, lambda: next(rest))
        return StreamingResponse(streamed(first, rest), media_type=NDJSON)

    @app.get("/models")
    async def models() -> schemas.Models:
        return engine.models()

    @app.get("/health")
    async def health() -> schemas.Health:
        return schemas.Health(status="ok", provider=engine.runtime.provider)

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Latency, errors, queue depth and tokens, in Prometheus's format."""
        text = generate_latest(engine.metrics.registry)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    app.include_router(openai_routes(engine))
    add_error_handlers(app)
    app.add_middleware(Guard, access or Access())
    app.add_middleware(measured, engine.metrics)
    return app


def measured(app: ASGIApp, metrics: Metrics) -> ASGIApp:
    async def timed(scope: Scope, receive: Receive, send: Send) -> None:
        route, began = scope.get("path"), time.perf_counter()

        def count(status: int) -> None:
            if status >= 400:
                metrics.errors.labels(route if route in TIMED else "other", status).inc()

        async def counted(message: Message) -> None:
            count(message.get("status", 0))
            await send(message)

        try:
            await app(scope, receive, counted)
        except Exception:
            count(500)
            raise
        finally:
            if route in TIMED:
                metrics.seconds.labels(route).observe(time.perf_counter() - began)

    return timed
