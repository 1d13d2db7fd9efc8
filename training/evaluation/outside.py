"""Judges that played no part in training: word vectors, and a language model."""

import math
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from server.errors import RejoinderError
from server.network import Floats
from training.evaluation.measure import Measure, ratio

# Given the words that are needed, a vector for each one that has any.
Vectors = Callable[[Set[str]], dict[str, Floats]]

SCORED_TOKENS = 256  # of a reply
BATCH_TOKENS = 1024


@contextmanager
def _loading(name: str, option: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise RejoinderError(f"Can't load {name}: {cause} Name another with {option}.") from error


def table_vectors(name: str) -> Vectors:
    """From a model's embedding table. A word is the mean of its pieces."""
    with _loading(name, "--vectors"):
        tokenizer = AutoTokenizer.from_pretrained(name)
        table = AutoModel.from_pretrained(name).get_input_embeddings().weight.detach().float()

    def look_up(needed: Set[str]) -> dict[str, Floats]:
        pieces = {word: tokenizer.encode(f" {word}", add_special_tokens=False) for word in needed}
        return {
            word: table[ids].mean(0).numpy()
            for word, ids in pieces.items()
            if ids and tokenizer.unk_token_id not in ids
        }

    return look_up


def file_vectors(path: Path) -> Vectors:
    """From GloVe's text format, or that of word2vec and fastText, which adds a line of counts."""
    next(_lines(path))  # so that the wrong kind of file is refused before any reply is made
    return partial(_read_vectors, path)


def _read_vectors(path: Path, needed: Set[str]) -> dict[str, Floats]:
    vectors: dict[str, Floats] = {}
    for word, vector in _lines(path):
        # These files put common spellings first.
        if (plain := word.casefold().replace("'", "")) in needed and plain not in vectors:
            vectors[plain] = vector()
    if not vectors:
        raise RejoinderError(f"{path} has a vector for none of the words in the replies.")
    return vectors


def _lines(path: Path) -> Iterator[tuple[str, Callable[[], Floats]]]:
    """Each word, and a way to its vector. Parsing only those in use is many times faster."""
    size = 0

    def parse(number: int, fields: list[str]) -> Floats:
        try:
            vector = np.array(fields, dtype=np.float32)
            if len(vector) == size > 1 and np.isfinite(vector).all():
                return vector
        except ValueError:
            pass
        raise RejoinderError(
            f"{path}, line {number}: expected a word and its vector, as UTF-8 text, with as many "
            "numbers on every line."
        )

    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, start=1):
            fields = line.split()
            if not fields or (not size and len(fields) == 2 and "".join(fields).isdecimal()):
                continue
            if not size:
                size = len(fields) - 1
                parse(number, fields[1:])
            words = max(1, len(fields) - size)  # a few of GloVe's hold spaces
            yield " ".join(fields[:words]), partial(parse, number, fields[words:])
    if not size:
        raise RejoinderError(f"{path} holds no vectors.")


class LanguageModel:
    def __init__(self, name: str) -> None:
        with _loading(name, "--language-model"):
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            self._model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self._start = self._tokenizer.bos_token_id
        if self._start is None:
            raise RejoinderError(f"{name} has no start token, so it can't score a first word.")

    def perplexity(self, texts: Sequence[str]) -> Measure:
        """Per token, of each text on its own."""
        encoded = self._tokenizer(list(texts), add_special_tokens=False, split_special_tokens=True)
        rows = [tuple(ids[:SCORED_TOKENS]) for ids in encoded.input_ids]
        by_length: dict[int, list[tuple[int, ...]]] = {}
        for row in dict.fromkeys(rows):
            by_length.setdefault(len(row), []).append(row)
        losses: dict[tuple[int, ...], float] = {}
        for length, equals in by_length.items():
            for batch in batched(equals, BATCH_TOKENS // length, strict=False):
                losses.update(zip(batch, self._losses(batch), strict=True))
        loss = ratio([losses[row] for row in rows], [len(row) for row in rows])
        return Measure(loss.size, lambda chosen: math.exp(loss.on(chosen)))

    @torch.no_grad()
    def _losses(self, batch: Sequence[Sequence[int]]) -> list[float]:
        ids = torch.tensor([[self._start, *row] for row in batch])
        inputs = ids[:, :-1]
        logits = self._model(inputs, attention_mask=torch.ones_like(inputs)).logits
        losses: list[float] = (
            (-logits.log_softmax(2).gather(2, ids[:, 1:, None])).sum((1, 2)).tolist()
        )
        return losses
