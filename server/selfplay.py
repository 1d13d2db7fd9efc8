"""The self-play loop. `/simulate` runs one dialogue through it, and RL training runs many."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from server.network import Speaker
from server.reply import Draw, draw_drafts, ranked_replies
from server.rewards import rate
from server.safety import NEUTRAL_REPLY
from server.schemas import Candidate, Ending, Outcome, Rewards, SimulateRequest, Simulation, Turn
from server.words import REPEAT_SHARE, Said, is_dull

Dialogue = tuple[str, ...]
# Given the turn's number and the live dialogues, each one's options. The first is spoken.
Propose = Callable[[int, Sequence[Dialogue]], Sequence[Sequence[str]]]
# The rewards of replies, given a context for each.
Rate = Callable[[Sequence[Dialogue], Sequence[str]], list[Rewards]]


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
    rating: Rate,
    max_turns: int,
    *,
    stop_early: bool,
) -> Iterator[list[Move]]:
    """Yield each turn's moves, one per dialogue that is still going."""
    live = {index: tuple(opening) for index, opening in enumerate(openings)}
    for number in range(max_turns):
        options = dict(zip(live, propose(number, list(live.values())), strict=True))
        contexts = [live[index] for index, texts in options.items() for _ in texts]
        rewards = iter(rating(contexts, [t for texts in options.values() for t in texts]))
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


def play(
    speak: Callable[[int, Sequence[str]], Candidate | None],
    speakers: tuple[Speaker, Speaker],
    request: SimulateRequest,
    seed: int,
) -> Iterator[Turn | Outcome]:
    """One dialogue. `speak` gives a turn by its number, or None if it has nothing fit to say."""
    judge = speakers[0]
    said: list[Candidate | None] = []

    def propose(number: int, dialogues: Sequence[Dialogue]) -> list[list[str]]:
        said.append(spoken := speak(number, dialogues[0]))
        return [[spoken.text if spoken else NEUTRAL_REPLY]]

    def rating(contexts: Sequence[Dialogue], texts: Sequence[str]) -> list[Rewards]:
        speaker, spoken = speakers[(len(said) - 1) % 2], said[-1]
        same = speaker.forward is judge.scorer and speaker.backward is judge.backward_scorer
        return rate(judge, contexts, texts, [spoken] if spoken and same else [])

    moves = self_play(
        [request.opening], propose, rating, request.max_turns, stop_early=request.stop_early
    )
    for number, (move,) in enumerate(moves):
        yield Turn(
            speaker="B" if number % 2 else "A",
            text=move.text,
            rewards=move.rewards[0],
            source="model" if said[-1] else "filtered",
        )
        if move.ended:
            yield Outcome(ended=move.ended, seed=seed)


def unfiltered(
    speaker: Speaker, request: SimulateRequest, seed: int, drawing: Draw = draw_drafts
) -> Simulation:
    """A model's dialogue with itself, for measuring it."""

    def speak(number: int, turns: Sequence[str]) -> Candidate:
        return ranked_replies(speaker, turns, request, (seed, number), drawing).candidates[0]

    return Simulation.of(play(speak, (speaker, speaker), request, seed))
