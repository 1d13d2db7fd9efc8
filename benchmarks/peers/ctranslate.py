"""The chat family in CTranslate2: `num_hypotheses`, then `score_batch`."""

from collections.abc import Sequence
from pathlib import Path

import ctranslate2
import numpy as np
from tokenizers import Tokenizer

from benchmarks.peers.peer import Peer, as_draft, backbone_of, chat_peer, temperature
from server.backbone import TOKENIZER_FILE
from server.decode import Draft
from server.network import Floats, Speaker
from server.noise import SHORTLIST
from server.reply import Key
from server.schemas import Sampling
from server.tokens import Ids


class CTranslate2:
    def __init__(self, generator: ctranslate2.Generator, codec: Tokenizer) -> None:
        self._generator, self._codec = generator, codec

    def draw(
        self, speaker: Speaker, prompt: Ids, sampling: Sampling, keys: Sequence[Key]
    ) -> list[Draft]:
        (made,) = self._generator.generate_batch(
            [self._pieces(prompt)],
            num_hypotheses=len(keys),
            sampling_topk=SHORTLIST,
            sampling_temperature=temperature(speaker, len(keys)),
            min_length=1,
            max_length=speaker.decoding.max_tokens,
            end_token=[speaker.tokenizer.end],
            return_end_token=True,
            return_scores=True,
            length_penalty=0,
            include_prompt_in_result=False,
        )
        pairs = zip(made.sequences_ids, made.scores, strict=True)
        return [as_draft(speaker.tokenizer, tuple(ids), total) for ids, total in pairs]

    def score(self, prompts: Sequence[Ids], targets: Sequence[Ids]) -> Floats:
        rows = [self._pieces(p + t) for p, t in zip(prompts, targets, strict=True)]
        scored = zip(self._generator.score_batch(rows), targets, strict=True)
        return np.array([sum(row.log_probs[-len(t) :]) for row, t in scored], dtype=np.float32)

    def embed(self, prompts: Sequence[Ids]) -> Floats:
        """It gives out no hidden states, so it is spared the work of the flow reward."""
        return np.ones((len(prompts), 1), dtype=np.float32)

    def _pieces(self, ids: Ids) -> list[str | None]:
        return [self._codec.id_to_token(token) for token in ids]


def open_peer(bundle: Path, threads: int, converted: Path, precision: str) -> Peer:
    ctranslate2.set_random_seed(0)
    generator = ctranslate2.Generator(
        str(converted / "ct"), compute_type=precision, intra_threads=threads
    )
    codec = Tokenizer.from_file(str(backbone_of(bundle)[1] / TOKENIZER_FILE))
    network = CTranslate2(generator, codec)
    return chat_peer(bundle, network)
