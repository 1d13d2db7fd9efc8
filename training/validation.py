"""The held-out measures and sample replies that every stage reports."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from server.decode import decode
from server.network import Network, Speaker
from server.noise import NoiseVectors
from training.data.batches import Examples, Pair, encode

CHOICES = 5
SCORE_BATCH = 128


def _score(network: Network, examples: Examples) -> list[float]:
    return [
        float(total)
        for start in range(0, len(examples.prompts), SCORE_BATCH)
        for total in network.score(
            examples.prompts[start : start + SCORE_BATCH],
            examples.targets[start : start + SCORE_BATCH],
        )
    ]


def perplexity(network: Network, examples: Examples) -> float:
    return math.exp(-sum(_score(network, examples)) / sum(map(len, examples.targets)))


def backward_accuracy(speaker: Speaker, pairs: Sequence[Pair]) -> float:
    """How often q(message | reply) is highest for the true reply, against the next four pairs'."""
    true = encode(speaker.tokenizer, pairs, "backward")
    scores = np.array(
        [
            _score(speaker.backward, Examples(true.prompts[i:] + true.prompts[:i], true.targets))
            for i in range(CHOICES)
        ]
    )
    return float((scores[0] > scores[1:].max(0)).mean())


def paper_replies(speaker: Speaker, pairs: Sequence[Pair], scale: float = 1) -> list[str]:
    """One argmax reply each, with the paper's Z alone and no reranking."""
    noise = NoiseVectors(speaker.without_logit_noise(), [(0, i) for i in range(len(pairs))], scale)
    prompts = [speaker.tokenizer.prompt(pair.context) for pair in pairs]
    drafts = decode(speaker.forward, speaker.tokenizer, prompts, noise, speaker.decoding.max_tokens)
    return [draft.text for draft in drafts]


def validate(
    speaker: Speaker, pairs: Sequence[Pair], count: int
) -> tuple[dict[str, float], list[str]]:
    """Metrics, and the replies to the first `count` pairs."""
    tokenizer = speaker.tokenizer
    replies = paper_replies(speaker, pairs[:count])
    metrics = {
        "forward_perplexity": perplexity(speaker.forward, encode(tokenizer, pairs, "forward")),
        "backward_perplexity": perplexity(speaker.backward, encode(tokenizer, pairs, "backward")),
        "backward_accuracy": backward_accuracy(speaker, pairs),
        "distinct_replies": len(set(replies)) / len(replies),
        "commonest_reply": max(Counter(replies).values()) / len(replies),
        "reply_words": sum(len(reply.split()) for reply in replies) / len(replies),
    }
    return metrics, replies
