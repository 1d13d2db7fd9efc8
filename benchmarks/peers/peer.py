"""What a peer supplies, and the two routes on top of it."""

from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from server.backbone import find_backbone
from server.chat_tokens import ChatTokenizer
from server.decode import Draft
from server.manifest import BUNDLED, Adapter, read_manifest
from server.network import Speaker
from server.reply import Draw, noise_factor, ranked_replies
from server.schemas import RespondRequest, SimulateRequest
from server.selfplay import unfiltered
from server.tokens import Ids, Tokenizer


class Peer(NamedTuple):
    speaker: Speaker  # only its networks' `score` and `embed` are used
    draw: Draw

    def ask(self, route: str, body: dict[str, Any]) -> list[str]:
        """The candidates, or the turns."""
        if route == "/respond":
            asked = RespondRequest(**body)
            turns, key = [*asked.history, asked.message], (asked.seed or 0, 0)
            replies = ranked_replies(self.speaker, turns, asked, key, self.draw)
            return [candidate.text for candidate in replies.candidates]
        request = SimulateRequest(**body)
        return [
            t.text for t in unfiltered(self.speaker, request, request.seed or 0, self.draw).turns
        ]


def backbone_of(bundle: Path) -> tuple[Adapter, Path]:
    shape = read_manifest(bundle).architecture
    assert isinstance(shape, Adapter)
    return shape, find_backbone(shape.backbone, [bundle / BUNDLED])


def chat_peer(bundle: Path, network: Any) -> Peer:
    """`network` has `draw`, `score` and `embed`."""
    manifest, (shape, backbone) = read_manifest(bundle), backbone_of(bundle)
    tokenizer = ChatTokenizer(backbone, shape.vocabulary)
    levels, terms = manifest.decoding, manifest.rewards
    return Peer(Speaker(tokenizer, network, network, network, network, levels, terms), network.draw)


def temperature(speaker: Speaker, count: int) -> float:
    """Sampling at this temperature is what our Gumbel noise does, on average."""
    levels = speaker.decoding
    return levels.logit_noise * fmean(noise_factor(levels, index) for index in range(count))


def as_draft(tokenizer: Tokenizer, ids: Ids, logprob: float) -> Draft:
    ids = ids[: ids.index(tokenizer.end) + 1] if tokenizer.end in ids else ids
    return Draft(tokenizer.text(ids), ids, logprob, ids[-1] == tokenizer.end)
