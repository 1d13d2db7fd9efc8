"""`/v1`: the engine as OpenAI's clients expect it."""

import json
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from itertools import cycle, islice

from fastapi import APIRouter, Request, Response

from server.decode import Draft
from server.engine import Engine
from server.openai_schemas import CompletionRequest
from server.problems import OPENAI_PREFIX, Json
from server.workers import while_connected

EVENTS = "text/event-stream"


def openai_routes(engine: Engine) -> APIRouter:
    router, started = APIRouter(prefix=OPENAI_PREFIX, tags=["OpenAI"]), int(time.time())

    def listing(name: str) -> Json:
        return {"id": name, "object": "model", "created": started, "owned_by": "rejoinder"}

    @router.get("/models")
    async def list_models() -> Json:
        return {"object": "list", "data": [listing(m.name) for m in engine.models().models]}

    @router.get("/models/{model}")
    async def retrieve_model(model: str) -> Json:
        return listing(engine.known(model, "model"))

    @router.post("/chat/completions", responses={200: {"content": {EVENTS: {}}}})
    async def chat_completions(body: CompletionRequest, request: Request) -> Response:
        """The choices are the best candidates. System messages are ignored."""
        completion = await while_connected(request, lambda: complete(engine, body))
        if not body.stream:
            return Response(json.dumps(completion), media_type="application/json")
        # Ranking needs every candidate whole, so there is nothing to send sooner.
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        events = [*map(json.dumps, _chunks(completion, with_usage=with_usage)), "[DONE]"]
        return Response("".join(f"data: {event}\n\n" for event in events), media_type=EVENTS)

    return router


def complete(engine: Engine, request: CompletionRequest) -> Json:
    response, replies = engine.answer(request.as_ours())
    found = [replies.drafts[candidate.text] for candidate in response.candidates]
    fixed = Draft(response.reply, (), 0, finished=True)
    # A client counts on n choices, however few are distinct.
    drafts = list(islice(cycle(found or [fixed]), request.n or 1))
    stops = request.stops() if found else []  # a pointer to help must arrive whole
    choices = [_choice(index, draft, stops) for index, draft in enumerate(drafts)]
    if not found:
        choices = [choice | {"finish_reason": "content_filter"} for choice in choices]
    read, written = len(replies.prompt), sum(len(draft.ids) for draft in drafts)
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": response.model,
        "choices": choices,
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
