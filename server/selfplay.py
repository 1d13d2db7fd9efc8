"""The self-play loop. `/simulate` runs one dialogue through it, and RL training runs many."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from server.network import Speaker
from server.rewards import rate
from server.schemas import Ending, Rewards
from server.words import REPEAT_SHARE, Said, is_dull

Dialogue = tuple[str, ...]
# Given the turn's number and the live dialogues, each one's options. The first is spoken.
Propose = Callable[[int, Sequence[Dialogue]], Sequence[Sequence[str]]]


@dataclass(frozen=True)
class Move:
    dialogue: int  # which opening it grew from
    text: str
    rewards: list[Rewards]  # of every option, the spoken one first
    ended: Ending | None


def early_ending(context: Sequence[str], turn: str) -> Ending | None:
    """Any earlier turn counts, because the paper's rule misses cycles longer than one turn."""
    if is_dull(turn):
        return "dull"
    return "repetition" if Said(context).overlap(turn) > REPEAT_SHARE else None


def self_play(
    openings: Sequence[Sequence[str]],
    propose: Propose,
    judge: Speaker,
    max_turns: int,
    *,
    stop_early: bool,
) -> Iterator[list[Move]]:
    """Yield each turn's moves, one per dialogue that is still going."""
    live = {index: tuple(opening) for index, opening in enumerate(openings)}
    for number in range(max_turns):
        options = dict(zip(live, propose(number, list(live.values())), strict=True))
        contexts = [live[index] for index, texts in options.items() for _ in texts]
        rewards = iter(rate(judge, contexts, [t for texts in options.values() for t in texts]))
        moves = []
        for index, texts in options.items():
            ended = early_ending(live[index], texts[0]) if stop_early else None
            if not ended and number + 1 == max_turns:
                ended = "max_turns"
            moves.append(Move(index, texts[0], [next(rewards) for _ in texts], ended))
        yield moves
        live = {m.dialogue: (*live[m.dialogue], m.text) for m in moves if not m.ended}
        if not live:
            return
