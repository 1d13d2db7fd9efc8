"""Maximum mutual information reranking (Li et al., NAACL 2016)."""

from collections.abc import Mapping, Sequence

from server.network import Speaker
from server.schemas import Candidate


def mmi_score(
    forward: float, backward: float, words: int, weight: float, length_bonus: float
) -> float:
    """(1 - w) (log p(T | S) + bonus x words) + w log q(S | T).

    The bonus offsets the forward term's taste for short replies, so it fades with that term.
    """
    return (1 - weight) * (forward + length_bonus * words) + weight * backward


def rerank(
    speaker: Speaker,
    context: Sequence[str],
    replies: Sequence[str],
    weight: float,
    known_forward: Mapping[str, float],
) -> list[Candidate]:
    """Best first. `known_forward` holds any forward log-probabilities that decoding found."""
    tokenizer = speaker.tokenizer
    forward = dict(known_forward)
    if unscored := [reply for reply in replies if reply not in forward]:
        prompts = [tokenizer.prompt(context)] * len(unscored)
        scores = speaker.forward.score(prompts, [tokenizer.target(reply) for reply in unscored])
        forward.update(zip(unscored, scores.tolist(), strict=True))
    backward = speaker.backward.score(
        [tokenizer.backward_prompt(reply) for reply in replies],
        [tokenizer.backward_target(context[-1])] * len(replies),
    )
    bonus = speaker.decoding.length_bonus
    candidates = [
        Candidate(
            text=reply,
            score=mmi_score(forward[reply], logprob, len(reply.split()), weight, bonus),
            forward_logprob=forward[reply],
            backward_logprob=logprob,
        )
        for reply, logprob in zip(replies, backward.tolist(), strict=True)
    ]
    return sorted(candidates, key=lambda candidate: -candidate.score)
