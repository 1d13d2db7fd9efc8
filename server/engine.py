"""The object behind HTTP, the UI and the Python API."""

import logging
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from server import chat_network
from server.device import SERVED, Device, Precision, choose_runtime, usable_cpus
from server.errors import BundleError, FieldError, UnknownModelError
from server.lanes import Lane
from server.manifest import SHIPPED, Family
from server.metrics import Metrics
from server.network import Speaker
from server.reply import Replies, ranked_replies
from server.rerank import rerank
from server.safety import FIXED_REPLIES, is_offensive, speaks_of_self_harm
from server.schemas import (
    MAX_TOKENS,
    Candidate,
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
    Source,
    Turn,
)
from server.selfplay import play
from server.shelf import Shelf

PREFERRED_MODEL = "chat-large"
OFFLINE_MODEL = "daim"
# A third of a request is Python, so more at once would gain nothing.
PAPER_SLOTS = 4

logger = logging.getLogger(__name__)


class Engine:
    """Serves a folder of bundles. It keeps no conversation state, and threads may share it.

    `respond`, `rerank` and `simulate` take the fields of the HTTP routes as keywords. With `queue`,
    they raise `OverloadedError` when that many calls are already waiting for a model's family.
    """

    def __init__(
        self,
        models: str | Path = SHIPPED,
        model: str | None = None,
        device: Device = "auto",
        backbones: Sequence[str | Path] = (),
        precision: Precision = SERVED.precision,
        queue: int | None = None,
    ) -> None:
        self.runtime, self.metrics = choose_runtime(device, precision), Metrics()
        self._shelf = Shelf(Path(models), self.runtime, list(map(Path, backbones)), queue)
        # A lane each, so that a slow chat model holds up no paper-family request.
        self._lanes: dict[Family, Lane] = {
            # One more than the cores, because a request often waits for the interpreter.
            "paper": Lane(min(usable_cpus() + 1, PAPER_SLOTS), queue),
            "chat": Lane(usable_cpus() // chat_network.THREADS, queue),
        }
        for family, lane in self._lanes.items():
            self.metrics.queue.labels(family).set_function(partial(getattr, lane, "depth"))
        self.notice: str | None = None  # why the default is not the usual one
        self.default = self._pin_first([self.known(model, "model")] if model else self._usual())

    def _usual(self) -> list[str]:
        names = self._shelf.manifests
        return [n for n in dict.fromkeys([PREFERRED_MODEL, OFFLINE_MODEL, *names]) if n in names]

    def _pin_first(self, names: Sequence[str]) -> str:
        """The first that loads. The others load on first use."""
        errors = []
        for name in names:
            try:
                self._shelf.pin(name)
            except BundleError as error:
                errors.append(error)
                continue
            if errors:
                self.notice = (
                    f"{names[0]} is unavailable, so the default model is {name}. {errors[0]}"
                )
                logger.warning("%s", self.notice)
            return name
        raise errors[0]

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
        speaker, turns = self._speaker(name, "model"), [*request.history, request.message]
        source: Source
        if speaks_of_self_harm(request.message):
            replies, source = Replies([], False, (), {}), "support"
        else:
            with self._lane(name).turn():
                replies = self._replies(name, speaker, turns, request, (seed, 0))
            source = "model" if replies.candidates else "filtered"
        response = Response(
            reply=replies.candidates[0].text if replies.candidates else FIXED_REPLIES[source],
            model=name,
            seed=seed,
            truncated=replies.truncated,
            source=source,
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
        with self._lane(name).turn():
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
        names = name, partner
        speakers = self._speaker(name, "model"), self._speaker(partner, "partner")

        def speak(number: int, turns: Sequence[str]) -> Candidate | None:
            side = number % 2
            replies = self._replies(names[side], speakers[side], turns, request, (seed, number))
            return next(iter(replies.candidates), None)

        return _turn_by_turn(self._lane(*names), play(speak, speakers, request, seed))

    def _replies(
        self,
        name: str,
        speaker: Speaker,
        turns: Sequence[str],
        sampling: Sampling,
        key: tuple[int, int],
    ) -> Replies:
        """Without offensive candidates, which may leave none."""
        replies = ranked_replies(speaker, turns, sampling, key)
        written = sum(len(draft.ids) for draft in replies.drafts.values())
        self.metrics.tokens.labels(name, "prompt").inc(len(replies.prompt))
        self.metrics.tokens.labels(name, "generated").inc(written)
        return replace(
            replies, candidates=[c for c in replies.candidates if not is_offensive(c.text)]
        )

    def _lane(self, *names: str) -> Lane:
        families = {self._shelf.manifests[name].family for name in names}
        return self._lanes["chat" if "chat" in families else "paper"]

    def _name(self, request: Scoring) -> str:
        return self.default if request.model is None else request.model

    def _speaker(self, name: str, field: str) -> Speaker:
        return self._shelf.speaker(self.known(name, field))

    def known(self, name: str, field: str) -> str:
        if name in self._shelf.refused:
            raise BundleError(self._shelf.refused[name])
        if name not in self._shelf.manifests:
            choices = ", ".join(self._shelf.manifests)
            raise UnknownModelError(field, f"There is no model {name!r}. Choose from: {choices}.")
        return name


def choose_seed(request: Sampling) -> int:
    return secrets.randbelow(2**31) if request.seed is None else request.seed


def _turn_by_turn(lane: Lane, events: Iterator[Turn | Outcome]) -> Iterator[Turn | Outcome]:
    """A dialogue queues again for each turn, so that a long one holds nobody up."""
    for number in count():
        with lane.turn(begun=number > 0):
            event = next(events)
        yield event
        if isinstance(event, Outcome):
            return
