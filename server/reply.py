"""From a dialogue to ranked candidates: draw noise, decode, drop repeats, rerank."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from server.anti_lm import EMPTY_MESSAGE, AntiLM
from server.decode import Draft, decode
from server.manifest import Decoding
from server.network import Speaker
from server.noise import NoiseVectors
from server.rerank import rerank
from server.schemas import Candidate, Sampling
from server.tokens import Ids
from server.words import PARROT_SHARE, REPEAT_SHARE, Said, words

# These take the likely replies. At the same noise, later draws would mostly repeat them.
FIRST_FEW = 8

Key = tuple[int, ...]  # the seed, the turn's number and a candidate's index decide its noise
Draw = Callable[[Speaker, Ids, Sampling, Sequence[Key]], list[Draft]]


@dataclass(frozen=True)
class Replies:
    candidates: list[Candidate]  # distinct, best first
    truncated: bool  # whether the turns had to be cut
    prompt: Ids
    drafts: dict[str, Draft]  # by text


def noise_factor(levels: Decoding, index: int) -> float:
    return 1 if index < FIRST_FEW else levels.later_noise


def candidate_noise(speaker: Speaker, sampling: Sampling, keys: Sequence[Key]) -> NoiseVectors:
    scales = [sampling.noise_scale * noise_factor(speaker.decoding, key[2]) for key in keys]
    return NoiseVectors(speaker, keys, scales)


def draw_drafts(
    speaker: Speaker, prompt: Ids, sampling: Sampling, keys: Sequence[Key]
) -> list[Draft]:
    """A draft for each key, and with `anti_lm` a steered one too for each of the first few."""
    levels, anti_lm = speaker.decoding, None
    # A single candidate stays the plain one that the papers' decoding and baselines need.
    if levels.anti_lm and len(keys) > 1:
        steered = [(*key, 1) for key in keys[:FIRST_FEW]]
        foil = speaker.tokenizer.prompt([EMPTY_MESSAGE])
        anti_lm = AntiLM([prompt] * len(keys) + [foil] * len(steered), levels.anti_lm)
        keys = [*keys, *steered]
    return decode(
        speaker.forward,
        speaker.tokenizer,
        [prompt] * len(keys),
        candidate_noise(speaker, sampling, keys),
        sampling.max_tokens or levels.max_tokens,
        score_at_zero=True,
        watch=speaker.critic.network.middle if speaker.critic else None,
        anti_lm=anti_lm,
    )


def ranked_replies(
    speaker: Speaker,
    turns: Sequence[str],
    sampling: Sampling,
    key: tuple[int, int],
    drawing: Draw = draw_drafts,
) -> Replies:
    """`key` is the seed and the turn's number. Benchmarks put another engine in `drawing`."""
    tokenizer = speaker.tokenizer
    context, truncated = tokenizer.fit(turns)
    prompt = tokenizer.prompt(context)
    count = sampling.candidates if sampling.noise_scale else 1  # greedy rows would all be equal

    def draw(first: int) -> dict[str, Draft]:
        keys = [(*key, index) for index in range(first, first + count)]
        return {draft.text: draft for draft in drawing(speaker, prompt, sampling, keys)}

    drafts = draw(0)
    texts = list(drafts)
    if sampling.avoid_repeats:
        # Only the message as seen: a very long one holds every common word.
        said = Said([*turns, context[-1]])

        def repetition(text: str) -> float:
            """Over 1 is too much."""
            # One word of the message can be the right reply: "Tea or coffee?", or "... Bye!"
            borrowed = said.borrowed(text) if len(words(text)) > 1 else 0
            return max(said.overlap(text) / REPEAT_SHARE, borrowed / PARROT_SHARE)

        texts = [text for text in drafts if repetition(text) <= 1]
        if not texts:
            drafts |= draw(count)
            texts = [t for t in drafts if repetition(t) <= 1] or [min(drafts, key=repetition)]

    candidates = rerank(speaker, context, texts, sampling.mmi_weight, drafts, count)
    return Replies(candidates, truncated, prompt, drafts)
