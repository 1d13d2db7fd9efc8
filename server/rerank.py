"""Maximum mutual information reranking (Li et al., NAACL 2016)."""

from collections.abc import Mapping, Sequence

from server.manifest import Decoding
from server.network import Speaker
from server.schemas import Candidate


def mmi_score(reply: str, forward: float, backward: float, levels: Decoding) -> float:
    """(1 - w) (log p(T | S) + bonus x words - cost if it asks) + w log q(S | T).

    The bonus offsets the forward term's taste for short replies, and the cost its taste for
    questions that the message has answered. Both fade with that term.
    """
    extra = levels.length_bonus * len(reply.split()) - levels.question_cost * ("?" in reply)
    return (1 - levels.mmi_weight) * (forward + extra) + levels.mmi_weight * backward


def rerank(
    speaker: Speaker,
    context: Sequence[str],
    replies: Sequence[str],
    weight: float | None,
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
    candidates = [
        Candidate(text=reply, score=0, forward_logprob=forward[reply], backward_logprob=logprob)
        for reply, logprob in zip(replies, backward.tolist(), strict=True)
    ]
    return reweigh(candidates, speaker.decoding, weight)


def reweigh(
    candidates: Sequence[Candidate], levels: Decoding, weight: float | None
) -> list[Candidate]:
    """Best first at this MMI weight, or else at the tuned one. It needs no network."""
    if weight is not None:
        levels = levels.model_copy(update={"mmi_weight": weight})
    scores = (mmi_score(c.text, c.forward_logprob, c.backward_logprob, levels) for c in candidates)
    scored = [c.model_copy(update={"score": s}) for c, s in zip(candidates, scores, strict=True)]
    return sorted(scored, key=lambda candidate: -candidate.score)
