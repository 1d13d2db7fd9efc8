"""The object behind HTTP, the UI and the Python API."""

import logging
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from server.device import Device, choose_provider
from server.errors import BackboneError, UnknownModelError
from server.manifest import SHIPPED
from server.network import Speaker
from server.reply import ranked_replies
from server.schemas import (
    ModelInfo,
    Models,
    Outcome,
    RespondRequest,
    Response,
    Sampling,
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

    `respond` and `simulate` take the fields of the HTTP routes as keywords.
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
        self.default = self._known(model or usual, "model")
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
        name, seed = self._resolve(request)
        candidates, truncated = ranked_replies(
            self._speaker(name, "model"), [*request.history, request.message], request, (seed, 0)
        )
        return Response(
            reply=candidates[0].text,
            model=name,
            seed=seed,
            truncated=truncated,
            source="model",
            candidates=candidates,
        )

    def simulate(self, opening: str | Sequence[str], **fields: Any) -> Simulation:
        return Simulation.of(self.simulate_stream(opening, **fields))

    def simulate_stream(
        self, opening: str | Sequence[str], **fields: Any
    ) -> Iterator[Turn | Outcome]:
        """Each turn as it is made, then the outcome. A bad request raises before iteration."""
        request = SimulateRequest.model_validate({"opening": opening, **fields})
        name, seed = self._resolve(request)
        partner = name if request.partner is None else request.partner
        return play(self._speaker(name, "model"), self._speaker(partner, "partner"), request, seed)

    def _resolve(self, request: Sampling) -> tuple[str, int]:
        name = self.default if request.model is None else request.model
        return name, secrets.randbelow(2**31) if request.seed is None else request.seed

    def _speaker(self, name: str, field: str) -> Speaker:
        return self._shelf.speaker(self._known(name, field))

    def _known(self, name: str, field: str) -> str:
        if name not in self._shelf.manifests:
            choices = ", ".join(self._shelf.manifests)
            raise UnknownModelError(field, f"There is no model {name!r}. Choose from: {choices}.")
        return name


def play(
    first: Speaker, second: Speaker, request: SimulateRequest, seed: int
) -> Iterator[Turn | Outcome]:
    def propose(number: int, dialogues: Sequence[Dialogue]) -> list[list[str]]:
        speaker = second if number % 2 else first
        candidates, _ = ranked_replies(speaker, dialogues[0], request, (seed, number))
        return [[candidates[0].text]]

    moves = self_play(
        [request.opening], propose, first, request.max_turns, stop_early=request.stop_early
    )
    for number, (move,) in enumerate(moves):
        yield Turn(speaker="B" if number % 2 else "A", text=move.text, rewards=move.rewards[0])
        if move.ended:
            yield Outcome(ended=move.ended, seed=seed)
