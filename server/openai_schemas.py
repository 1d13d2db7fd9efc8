"""OpenAI's chat completion request, and what it means to our engine."""

from itertools import groupby
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from server.errors import FieldError
from server.schemas import (
    MAX_CANDIDATES,
    MAX_CHARACTERS,
    MAX_HISTORY,
    MAX_TOKENS,
    MAX_TURN_TOKENS,
    ModelName,
    RespondRequest,
    Sampling,
)
from server.tokens import is_blank

MAX_STOPS = 16
Content = Annotated[str, Field(max_length=MAX_CHARACTERS)]


class Lenient(BaseModel):
    """Clients send many fields that mean nothing here."""

    model_config = ConfigDict(allow_inf_nan=False)


class Part(Lenient):
    type: str
    text: Content | None = None


class Message(Lenient):
    role: Literal["user", "assistant", "system", "developer", "tool", "function"]
    content: Content | list[Part] | None = None

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or ""
        if any(part.type not in ("text", "refusal") for part in self.content):
            raise FieldError("messages", "These models read only text.")
        return " ".join(part.text or "" for part in self.content)


class StreamOptions(Lenient):
    include_usage: bool | None = None


class ResponseFormat(Lenient):
    type: Literal["text"]


class CompletionRequest(Lenient):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"messages": [{"role": "user", "content": "Hello!"}]}]}
    )

    messages: list[Message] = Field(min_length=1, max_length=MAX_HISTORY)
    model: ModelName | None = None
    n: int | None = Field(None, ge=1, le=MAX_CANDIDATES, description="The best n candidates.")
    seed: int | None = None
    temperature: float | None = Field(None, ge=0, le=2, description="The noise scale.")
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: str | Annotated[list[str], Field(max_length=MAX_STOPS)] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    # Ignoring any other value of these would hand a program text that it can't parse.
    response_format: ResponseFormat | None = None
    tool_choice: Literal["none", "auto"] | None = None

    def stops(self) -> list[str]:
        return list(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or []))

    def turns(self) -> list[str]:
        spoken = [message for message in self.messages if message.role in ("user", "assistant")]
        if not spoken or is_blank(spoken[-1].text):
            raise FieldError("messages", "The last user or assistant message must have some text.")
        runs = groupby((m for m in spoken if not is_blank(m.text)), lambda message: message.role)
        turns = [" ".join(message.text for message in run) for _, run in runs]
        if max(map(len, turns)) > MAX_CHARACTERS:
            raise FieldError("messages", f"A turn may have up to {MAX_CHARACTERS:,} characters.")
        return turns

    def as_ours(self) -> RespondRequest:
        *history, message = self.turns()
        usual, limit = Sampling(), self.max_completion_tokens or self.max_tokens
        candidates = max(usual.candidates, self.n or 1)
        return RespondRequest(
            message=message,
            history=history,
            model=self.model,
            seed=None if self.seed is None else self.seed % 2**64,
            candidates=candidates,
            noise_scale=usual.noise_scale if self.temperature is None else self.temperature,
            # It is a ceiling, and clients set it far above any reply of ours.
            max_tokens=limit and min(limit, MAX_TOKENS, MAX_TURN_TOKENS // candidates),
        )
