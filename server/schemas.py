"""Requests and responses. HTTP, the UI and the Python API all pass through these."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from server.manifest import Decoding, Method
from server.tokens import is_blank

MAX_CHARACTERS = 100_000
MAX_HISTORY = 1000
MAX_CANDIDATES = 64
MAX_TOKENS = 256
MAX_TURNS = 50
MAX_NOISE = 5
# Of candidates x max_tokens, and of that x max_turns.
MAX_TURN_TOKENS, MAX_DIALOGUE_TOKENS = 4096, 65_536

Ending = Literal["dull", "repetition", "max_turns"]
Source = Literal["model", "filtered", "support"]


def _visible(text: str) -> str:
    if is_blank(text):
        raise PydanticCustomError("blank_text", "Text should not be empty or blank")
    return text


Text = Annotated[str, Field(max_length=MAX_CHARACTERS), AfterValidator(_visible)]
Texts = Annotated[list[Text], Field(max_length=MAX_HISTORY, strict=False)]
ModelName = Annotated[str, Field(max_length=255)]


def _check_product(name: str, product: int, limit: int) -> None:
    if product > limit:
        cause = f"{name} is {product:,}, and should be at most {limit:,}"
        raise PydanticCustomError("too_much_work", cause)


def _listed(opening: object) -> object:
    return [opening] if isinstance(opening, str) else opening


class Scoring(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    model: ModelName | None = Field(None, description="A name from `/models`; else the default.")
    mmi_weight: float | None = Field(
        None, ge=0, le=1, description="The backward model's weight; else the model's tuned one."
    )


class Sampling(Scoring):
    seed: int | None = Field(None, ge=0, lt=2**64, description="Drawn and returned if absent.")
    candidates: int = Field(8, ge=1, le=MAX_CANDIDATES, description="The most replies to return.")
    noise_scale: float = Field(
        1.0, ge=0, le=MAX_NOISE, description="1 is the model's tuned level; 0 is greedy."
    )
    max_tokens: int | None = Field(
        None, ge=1, le=MAX_TOKENS, description="Per reply; else the model's own limit."
    )
    avoid_repeats: bool = Field(
        True, description="Drop candidates that repeat an earlier turn or parrot the message."
    )

    @property
    def turn_tokens(self) -> int:
        return self.candidates * (self.max_tokens or Decoding().max_tokens)

    @model_validator(mode="after")
    def _bounded_turn(self) -> Self:
        _check_product("candidates x max_tokens", self.turn_tokens, MAX_TURN_TOKENS)
        return self

    def retried(self, times: int) -> Self:
        """With the seed moved on, if there is one; the same one would give the same reply."""
        seed = None if self.seed is None else (self.seed + times) % 2**64
        return self.model_copy(update={"seed": seed})


class RespondRequest(Sampling):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"message": "I finally got the job!", "seed": 1},
                {"message": "Who is your favorite?", "history": ["I love rock music."]},
            ]
        }
    )

    message: Text
    history: Texts = Field([], description="Earlier turns, oldest first.")


class RerankRequest(Scoring):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"message": "I got the job!", "replies": ["Ok.", "When do you start?"]}]
        }
    )

    message: Text
    replies: list[Text] = Field(
        min_length=1,
        max_length=MAX_CANDIDATES,
        strict=False,
        description=f"Each of up to {MAX_TOKENS} tokens.",
    )
    history: Texts = Field([], description="Earlier turns, oldest first.")


class SimulateRequest(Sampling):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"opening": "Have you seen any good movies?", "max_turns": 4, "seed": 1}]
        }
    )

    opening: Annotated[
        Texts, Field(min_length=1), BeforeValidator(_listed, json_schema_input_type=Text | Texts)
    ] = Field(description="One turn, or several, oldest first. `model` answers the last.")
    partner: ModelName | None = Field(None, description="Speaker B; else `model` again.")
    max_turns: int = Field(8, ge=1, le=MAX_TURNS, description="Turns to generate.")
    stop_early: bool = Field(True, description="End at a dull or repeated turn.")

    @model_validator(mode="after")
    def _bounded_dialogue(self) -> Self:
        product = self.turn_tokens * self.max_turns
        _check_product("candidates x max_tokens x max_turns", product, MAX_DIALOGUE_TOKENS)
        return self


class SimulateBody(SimulateRequest):
    stream: bool = Field(False, description="Send NDJSON: the turns, then `ended` and `seed`.")


class Candidate(BaseModel):
    text: str
    score: float = Field(
        description="(1 - w) (forward + critic + length bonus x words - question cost) + w backward"
    )
    forward_logprob: float = Field(description="log p(text | context), summed, with the end.")
    backward_logprob: float = Field(description="log q(message | text), summed, with the end.")
    critic: float = Field(default=0.0, description="Higher for a sensible reply; 0 without one.")


class Response(BaseModel):
    reply: str
    model: str
    seed: int
    truncated: bool = Field(description="Whether the model saw less than the whole input.")
    source: Source = Field(description="Any but `model` marks a fixed reply, with no candidates.")
    candidates: list[Candidate] = Field(description="Distinct, best first.")


class Ranking(BaseModel):
    model: str
    truncated: bool = Field(description="Whether the model saw less than the whole context.")
    candidates: list[Candidate] = Field(description="Distinct, best first.")


class Rewards(BaseModel):
    ease: float = Field(description="How unlikely a dull answer to this turn is.")
    flow: float | None = Field(description="How far it is from the speaker's previous turn.")
    coherence: float = Field(description="How well it and the context predict each other.")
    total: float = Field(description="By default, 0.25 ease + 0.25 flow + 0.5 coherence.")


class Turn(BaseModel):
    speaker: Literal["A", "B"]
    text: str
    rewards: Rewards
    source: Source = Field(
        "model", exclude_if=lambda source: source == "model", description="Only if `filtered`."
    )


class Outcome(BaseModel):
    ended: Ending
    seed: int


class Simulation(BaseModel):
    turns: list[Turn]
    ended: Ending
    seed: int

    @classmethod
    def of(cls, events: Iterable[Turn | Outcome]) -> Self:
        *turns, outcome = events
        return cls.model_validate({"turns": turns, **dict(outcome)})

    @property
    def length(self) -> int:
        """Without a turn that ended the dialogue by being dull or repeated."""
        return len(self.turns) - (self.ended != "max_turns")


class ModelInfo(BaseModel):
    name: str
    family: str
    method: Method
    decoding: Decoding


class Models(BaseModel):
    default: str
    notice: str | None = Field(description="Why the default is not the usual one, and the remedy.")
    models: list[ModelInfo]


class Health(BaseModel):
    status: Literal["ok"]
    provider: str = Field(description="The ONNX Runtime execution provider in use.")
