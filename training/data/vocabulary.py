"""Learn the paper family's SentencePiece vocabulary."""

import io
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import sentencepiece

from server.tokens import BEGIN, END, UNKNOWN, PieceTokenizer, normalize
from training.data.conversations import Conversation

SIZE = 4096
# Without these, an apostrophe is always a token of its own.
CLITICS = ["'s", "'t", "'m", "'d", "'re", "'ve", "'ll"]
RESERVED = 256 + 3 + len(CLITICS)  # bytes and control symbols too
REMEMBERED_TURNS = 2**20


class RememberingTokenizer(PieceTokenizer):
    """For a GPU, which would spend most of each step waiting for its batch's tokens."""

    def __init__(self, model: bytes) -> None:
        super().__init__(model)
        for name in ("target", "_encode_tail"):
            setattr(self, name, lru_cache(REMEMBERED_TURNS)(getattr(self, name)))


def learn_vocabulary(conversations: Sequence[Conversation]) -> PieceTokenizer:
    # Pieces never span words, so word counts say all that the trainer needs, far sooner.
    words = Counter(word for c in conversations for t in c.turns for word in normalize(t).split())
    alphabet = {character for word in words for character in word}
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{word[:1000]}\t{count}" for word, count in words.items()),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=max(SIZE, RESERVED + len(alphabet) + 1),
        hard_vocab_limit=False,  # a small corpus gets a smaller vocabulary
        byte_fallback=True,
        character_coverage=0.9999,
        max_sentencepiece_length=PieceTokenizer.LONGEST_PIECE,
        user_defined_symbols=CLITICS,
        normalization_rule_name="identity",  # `normalize` has done it
        unk_id=UNKNOWN,
        bos_id=BEGIN,
        eos_id=END,
        num_threads=1,
        minloglevel=2,
    )
    return PieceTokenizer(model.getvalue())
