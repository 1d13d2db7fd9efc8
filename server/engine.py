"""The object behind HTTP, the UI and the Python API."""

import logging
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from server.device import Device, choose_provider
from server.errors import BackboneError, FieldError, UnknownModelError
from server.manifest import SHIPPED
from server.network import Speaker
from server.reply import Replies, ranked_replies
from server.rerank import rerank
from server.schemas import (
    MAX_TOKENS,
    ModelInfo,
    Models,
    Outcome,
    Ranking,
    RerankRequest,
    RespondRequest,
    Response,
    Sampling,
    Scoring,
    SimulateRequest,
    Simulation,
    Turn,
)
from server.selfplay import Dialogue, self_play
from server.shelf import Shelf

PREFERRED_MODEL = "chat-large"
OFFLINE_MODEL = "daim"

logger = logging.getLogger(__name__)


class Engine:
    """Serves a folder of bundles. It keeps no conversation state, and threads may share it.

    `respond`, `rerank` and `simulate` take the fields of the HTTP routes as keywords.
    """

    def __init__(
        self,
        models: str | Path = SHIPPED,
        model: str | None = None,
        device: Device = "auto",
        backbones: Sequence[str | Path] = (),
    ) -> None:
        self.provider = choose_provider(device)
        self._shelf = Shelf(Path(models), self.provider, [Path(folder) for folder in backbones])
        self.notice: str | None = None  # why the default is not the usual one
        names = list(self._shelf.manifests)
        usual = next(name for name in (PREFERRED_MODEL, OFFLINE_MODEL, *names) if name in names)
        self.default = self.known(model or usual, "model")
        try:
            self._shelf.pin(self.default)  # the others load on first use
        except BackboneError as error:
            if model or OFFLINE_MODEL not in names or usual == OFFLINE_MODEL:
                raise
            self.notice = (
                f"{usual} is unavailable, so the default model is the weaker {OFFLINE_MODEL}. "
                f"{error}"
            )
            logger.warning("%s", self.notice)
            self.default = OFFLINE_MODEL
            self._shelf.pin(self.default)

    def models(self) -> Models:
        return Models(
            default=self.default,
            notice=self.notice,
            models=[
                ModelInfo(name=name, family=m.family, method=m.method, decoding=m.decoding)
                for name, m in self._shelf.manifests.items()
            ],
        )

    def respond(self, message: str, history: Sequence[str] = (), **fields: Any) -> Response:
        request = RespondRequest.model_validate({"message": message, "history": history, **fields})
        return self.answer(request)[0]

    def answer(self, request: RespondRequest) -> tuple[Response, Replies]:
        """The response, and the tokens behind it."""
        name, seed = self._name(request), choose_seed(request)
        turns = [*request.history, request.message]
        replies = ranked_replies(self._speaker(name, "model"), turns, request, (seed, 0))
        response = Response(
            reply=replies.candidates[0].text,
            model=name,
            seed=seed,
            truncated=replies.truncated,
            source="model",
            candidates=replies.candidates,
        )
        return response, replies

    def rerank(
        self, message: str, replies: Sequence[str], history: Sequence[str] = (), **fields: Any
    ) -> Ranking:
        given = {"message": message, "replies": replies, "history": history}
        request = RerankRequest.model_validate(given | fields)
        name = self._name(request)
        speaker = self._speaker(name, "model")
        for number, reply in enumerate(request.replies, start=1):
            if (size := len(speaker.tokenizer.target(reply)) - 1) > MAX_TOKENS:
                cause = f"Reply {number} has {size:,} tokens; the limit is {MAX_TOKENS}."
                raise FieldError("replies", cause)
        context, truncated = speaker.tokenizer.fit([*request.history, request.message])
        distinct = list(dict.fromkeys(request.replies))
        candidates = rerank(speaker, context, distinct, request.mmi_weight, {})
        return Ranking(model=name, truncated=truncated, candidates=candidates)

    def simulate(self, opening: str | Sequence[str], **fields: Any) -> Simulation:
        return Simulation.of(self.simulate_stream(opening, **fields))

    def simulate_stream(
        self, opening: str | Sequence[str], **fields: Any
    ) -> Iterator[Turn | Outcome]:
        """Each turn as it is made, then the outcome. A bad request raises before iteration."""
        request = SimulateRequest.model_validate({"opening": opening, **fields})
        name, seed = self._name(request), choose_seed(request)
        partner = name if request.partner is None else request.partner
        return play(self._speaker(name, "model"), self._speaker(partner, "partner"), request, seed)

    def _name(self, request: Scoring) -> str:
        return self.default if request.model is None else request.model

    def _speaker(self, name: str, field: str) -> Speaker:
        return self._shelf.speaker(self.known(name, field))

    def known(self, name: str, field: str) -> str:
        if name not in self._shelf.manifests:
            choices = ", ".join(self._shelf.manifests)
            raise UnknownModelError(field, f"There is no model {name!r}. Choose from: {choices}.")
        return name


def choose_seed(request: Sampling) -> int:
    return secrets.randbelow(2**31) if request.seed is None else request.seed


def play(
    first: Speaker, second: Speaker, request: SimulateRequest, seed: int
) -> Iterator[Turn | Outcome]:
    def propose(number: int, dialogues: Sequence[Dialogue]) -> list[list[str]]:
        speaker = second if number % 2 else first
        replies = ranked_replies(speaker, dialogues[0], request, (seed, number))
        return [[replies.candidates[0].text]]

    moves = self_play(
        [request.opening], propose, first, request.max_turns, stop_early=request.stop_early
    )
    for number, (move,) in enumerate(moves):
        yield Turn(speaker="B" if number % 2 else "A", text=move.text, rewards=move.rewards[0])
        if move.ended:
            yield Outcome(ended=move.ended, seed=seed)
