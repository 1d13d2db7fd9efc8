"""Maximum mutual information reranking (Li et al., NAACL 2016)."""

from collections.abc import Mapping, Sequence
from heapq import nlargest

from server.decode import Draft
from server.manifest import Decoding
from server.network import Speaker
from server.schemas import Candidate


def _forward_score(text: str, logprob: float, critic: float, levels: Decoding) -> float:
    extra = levels.length_bonus * len(text.split()) - levels.question_cost * ("?" in text)
    return logprob + critic + extra


def mmi_score(candidate: Candidate, levels: Decoding) -> float:
    """(1 - w) (log p(T | S) + critic + bonus x words - cost if it asks) + w log q(S | T).

    The bonus offsets the forward term's taste for short replies, and the cost its taste for
    questions that the message has answered. Like the critic, they fade with that term.
    """
    forward = _forward_score(candidate.text, candidate.forward_logprob, candidate.critic, levels)
    return (1 - levels.mmi_weight) * forward + levels.mmi_weight * candidate.backward_logprob


def _forward_terms(
    speaker: Speaker, context: Sequence[str], replies: Sequence[str], drafts: Mapping[str, Draft]
) -> list[tuple[float, float]]:
    """Each reply's log-probability and critic's term."""
    tokenizer, critic = speaker.tokenizer, speaker.critic
    targets = {reply: tokenizer.target(reply) for reply in replies}
    # A score must depend on the text alone. Decoding's does, unless it was cut or oddly spelled.
    known = {text: draft for text, draft in drafts.items() if draft.ids == targets.get(text)}
    logprobs = {text: draft.logprob for text, draft in known.items()}
    traces = {text: draft.trace for text, draft in known.items() if draft.trace is not None}
    if unscored := [reply for reply in replies if reply not in known]:
        batch = [tokenizer.prompt(context)] * len(unscored), [targets[r] for r in unscored]
        if critic:
            scores, read = critic.network.trace(*batch)
            traces.update(zip(unscored, read, strict=True))
        else:
            scores = speaker.forward.score(*batch)
        logprobs.update(zip(unscored, scores.tolist(), strict=True))
    return [(logprobs[r], critic.rate(traces[r]) if critic else 0.0) for r in replies]


def rerank(
    speaker: Speaker,
    context: Sequence[str],
    replies: Sequence[str],
    weight: float | None,
    drafts: Mapping[str, Draft],
    most: int | None = None,
) -> list[Candidate]:
    """Best first. `drafts` holds any of the replies that were just decoded, by text.

    The backward pass is costly, so beyond `most` replies the forward terms alone choose.
    """
    tokenizer, levels = speaker.tokenizer, speaker.decoding
    terms = dict(zip(replies, _forward_terms(speaker, context, replies, drafts), strict=True))
    if most and len(replies) > most:
        replies = nlargest(most, terms, key=lambda text: _forward_score(text, *terms[text], levels))
    backward = speaker.backward.score(
        [tokenizer.backward_prompt(reply) for reply in replies],
        [tokenizer.backward_target(context[-1])] * len(replies),
    )
    candidates = [
        Candidate(text=text, score=0, forward_logprob=forward, backward_logprob=back, critic=critic)
        for text, back in zip(replies, backward.tolist(), strict=True)
        for forward, critic in [terms[text]]
    ]
    return reweigh(candidates, levels, weight)


def reweigh(
    candidates: Sequence[Candidate], levels: Decoding, weight: float | None
) -> list[Candidate]:
    """Best first at this MMI weight, or else at the tuned one. It needs no network."""
    if weight is not None:
        levels = levels.model_copy(update={"mmi_weight": weight})
    scored = [c.model_copy(update={"score": mmi_score(c, levels)}) for c in candidates]
    return sorted(scored, key=lambda candidate: -candidate.score)
