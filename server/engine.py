"""The object behind HTTP, the UI and the Python API."""

import logging
import secrets
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from server.bundle import load_speaker
from server.device import Device, choose_provider
from server.errors import BundleError, RejoinderError, UnknownModelError
from server.manifest import MANIFEST_FILE, SHIPPED, Manifest, read_manifest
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

PREFERRED_MODEL = "daim"

logger = logging.getLogger(__name__)


class Engine:
    """Serves a folder of bundles. It keeps no conversation state, and threads may share it.

    `respond` and `simulate` take the fields of the HTTP routes as keywords.
    """

    def __init__(
        self, models: str | Path = SHIPPED, model: str | None = None, device: Device = "auto"
    ) -> None:
        self.provider = choose_provider(device)
        self._folder = Path(models)
        self._manifests = _find_bundles(self._folder)
        self._speakers: dict[str, Speaker] = {}
        self._loading = threading.Lock()
        names = list(self._manifests)
        self.default = model or (PREFERRED_MODEL if PREFERRED_MODEL in names else names[0])
        self._speaker(self.default, "model")  # the others load on first use

    def models(self) -> Models:
        return Models(
            default=self.default,
            models=[
                ModelInfo(name=name, family=m.family, method=m.method, decoding=m.decoding)
                for name, m in self._manifests.items()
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
        *turns, outcome = self.simulate_stream(opening, **fields)
        return Simulation.model_validate({"turns": turns, **dict(outcome)})

    def simulate_stream(
        self, opening: str | Sequence[str], **fields: Any
    ) -> Iterator[Turn | Outcome]:
        """Each turn as it is made, then the outcome. A bad request raises before iteration."""
        request = SimulateRequest.model_validate({"opening": opening, **fields})
        name, seed = self._resolve(request)
        partner = name if request.partner is None else request.partner
        return _play(self._speaker(name, "model"), self._speaker(partner, "partner"), request, seed)

    def _resolve(self, request: Sampling) -> tuple[str, int]:
        name = self.default if request.model is None else request.model
        return name, secrets.randbelow(2**31) if request.seed is None else request.seed

    def _speaker(self, name: str, field: str) -> Speaker:
        if name not in self._manifests:
            choices = ", ".join(self._manifests)
            raise UnknownModelError(field, f"There is no model {name!r}. Choose from: {choices}.")
        if name not in self._speakers:
            with self._loading:
                if name not in self._speakers:
                    self._speakers[name] = load_speaker(self._folder / name, self.provider)
        return self._speakers[name]


def _play(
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


def _find_bundles(folder: Path) -> dict[str, Manifest]:
    manifests = {}
    for path in sorted(folder.glob(f"*/{MANIFEST_FILE}")):
        try:
            manifests[path.parent.name] = read_manifest(path.parent)
        except BundleError as error:
            logger.warning("Skipping a model: %s", error)
    if manifests:
        return manifests
    if (folder / MANIFEST_FILE).exists():
        bundle = folder.resolve()
        raise RejoinderError(
            f"{folder} is one bundle, not a folder of them. "
            f"Use --models {bundle.parent} --model {bundle.name}."
        )
    raise RejoinderError(f"{folder} holds no bundles (folders with a {MANIFEST_FILE}).")
