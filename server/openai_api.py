"""`/v1`: the engine as OpenAI's clients expect it."""

import json
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any

from fastapi import APIRouter, Response

from server.decode import Draft
from server.engine import Engine
from server.errors import UnknownModelError
from server.openai_schemas import CompletionRequest

OPENAI_TAG = "OpenAI"
EVENTS = "text/event-stream"

Json = dict[str, Any]


def openai_routes(engine: Engine) -> APIRouter:
    router, started = APIRouter(prefix="/v1", tags=[OPENAI_TAG]), int(time.time())

    def listing(name: str) -> Json:
        return {"id": name, "object": "model", "created": started, "owned_by": "rejoinder"}

    @router.get("/models")
    async def list_models() -> Json:
        return {"object": "list", "data": [listing(m.name) for m in engine.models().models]}

    @router.get("/models/{model}")
    async def retrieve_model(model: str) -> Json:
        return listing(engine.known(model, "model"))

    @router.post("/chat/completions", responses={200: {"content": {EVENTS: {}}}})
    def chat_completions(body: CompletionRequest) -> Response:
        """The choices are the best candidates. System messages are ignored."""
        completion = complete(engine, body)
        if not body.stream:
            return Response(json.dumps(completion), media_type="application/json")
        # Ranking needs every candidate whole, so there is nothing to send sooner.
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        events = [*map(json.dumps, _chunks(completion, with_usage=with_usage)), "[DONE]"]
        return Response("".join(f"data: {event}\n\n" for event in events), media_type=EVENTS)

    return router


def complete(engine: Engine, request: CompletionRequest) -> Json:
    response, replies = engine.answer(request.as_ours())
    # A client counts on n choices, however few are distinct.
    drafts = [replies.drafts[c.text] for c in islice(cycle(response.candidates), request.n or 1)]
    read, written = len(replies.prompt), sum(len(draft.ids) for draft in drafts)
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": response.model,
        "choices": [_choice(i, draft, request.stops()) for i, draft in enumerate(drafts)],
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        },
    }


def _choice(index: int, draft: Draft, stops: Sequence[str]) -> Json:
    end = min((draft.text.index(stop) for stop in stops if stop in draft.text), default=None)
    return {
        "index": index,
        "message": {"role": "assistant", "content": draft.text[:end], "refusal": None},
        "logprobs": None,
        "finish_reason": "stop" if draft.finished or end is not None else "length",
    }


def _chunks(completion: Json, *, with_usage: bool) -> Iterator[Json]:
    head: Json = completion | {"object": "chat.completion.chunk", "choices": [], "usage": None}
    for choice in completion["choices"]:
        words = re.findall(r"\s*\S+|\s+", choice["message"]["content"])
        deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in words), {}]
        for delta in deltas:
            reason = None if delta else choice["finish_reason"]
            part = {"index": choice["index"], "delta": delta, "finish_reason": reason}
            yield head | {"choices": [part]}
    if with_usage:
        yield head | {"usage": completion["usage"]}


def openai_error(status: int, detail: Json) -> tuple[int, Json]:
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
