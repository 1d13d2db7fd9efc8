"""What the models are asked. Longer lists begin with the shorter ones."""

from collections.abc import Sequence
from itertools import chain, islice, zip_longest

import numpy as np

from training.data.batches import Pair, make_pairs, sample_pairs
from training.data.conversations import Conversation


def _order(conversations: Sequence[Conversation], count: int) -> list[int]:
    order: list[int] = np.random.default_rng(0).permutation(len(conversations))[:count].tolist()
    return order


def choose_pairs(conversations: Sequence[Conversation], count: int) -> list[Pair]:
    """One from each conversation before a second from any, so that long ones don't dominate."""

    def from_anywhere(index: int) -> list[Pair]:
        pairs = make_pairs([conversations[index]])
        first = sample_pairs(pairs, 1, index)[0].position - 1
        return pairs[first:] + pairs[:first]

    rounds = zip_longest(*map(from_anywhere, _order(conversations, count)))
    return list(islice(filter(None, chain.from_iterable(rounds)), count))


def choose_openings(conversations: Sequence[Conversation], count: int) -> list[str]:
    return [conversations[index].turns[0] for index in _order(conversations, count)]
