"""The three rewards of Li et al. 2016. They come from frozen models and need no gradient."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from server.manifest import RewardTerms
from server.network import Speaker
from server.schemas import Candidate, Rewards
from server.tokens import Ids

Values = NDArray[np.floating]

# Nearer zero, the logarithm would swamp the other rewards.
MIN_COSINE = 0.1


def ease_of_answering(dull_logprobs: Values) -> Values:
    """r1 = -mean over dull replies s of log p(s | a) / N_s. A row per a, a column per s."""
    ease: Values = -dull_logprobs.mean(1)
    return ease


def information_flow(earlier: Values, later: Values) -> Values:
    """r2 = -log cos(h, h'), for encodings of one speaker's consecutive turns."""
    lengths = np.linalg.norm(earlier, axis=1) * np.linalg.norm(later, axis=1)
    cosines = np.sum(earlier * later, axis=1) / np.maximum(lengths, 1e-12)
    flow: Values = np.log(1 / np.clip(cosines, MIN_COSINE, 1))
    return flow


def semantic_coherence(forward_logprobs: Values, backward_logprobs: Values) -> Values:
    """r3 = log p(a | context) / N_a + log q(message | a) / N_message."""
    return forward_logprobs + backward_logprobs


def total_reward(ease: float, flow: float | None, coherence: float, weights: RewardTerms) -> float:
    """By default, r = 0.25 r1 + 0.25 r2 + 0.5 r3. A speaker's first turn has no r2."""
    return weights.ease * ease + weights.flow * (flow or 0.0) + weights.coherence * coherence


def _per_token(logprobs: Values, targets: Sequence[Ids]) -> Values:
    return logprobs / np.array([len(target) for target in targets], dtype=np.float64)


def rate_ease(judge: Speaker, turns: Sequence[str]) -> Values:
    dull = [judge.tokenizer.target(reply) for reply in judge.rewards.dull_replies]
    prompts = [prompt for turn in turns for prompt in [judge.tokenizer.prompt([turn])] * len(dull)]
    targets = dull * len(turns)
    logprobs = _per_token(judge.scorer.score(prompts, targets), targets)
    return ease_of_answering(logprobs.reshape(len(turns), len(dull)))


def rate_flow(
    judge: Speaker, contexts: Sequence[Sequence[str]], replies: Sequence[str]
) -> list[float | None]:
    """None where the speaker has no earlier turn."""
    rows = [row for row, context in enumerate(contexts) if len(context) > 1]
    flows: dict[int, float] = {}
    if rows:
        turns = [contexts[row][-2] for row in rows] + [replies[row] for row in rows]
        encodings = judge.scorer.embed([judge.tokenizer.prompt([turn]) for turn in turns])
        flows = dict(zip(rows, information_flow(*np.split(encodings, 2)).tolist(), strict=True))
    return [flows.get(row) for row in range(len(replies))]


def rate_coherence(
    judge: Speaker,
    contexts: Sequence[Sequence[str]],
    replies: Sequence[str],
    scored: Sequence[Candidate] = (),
) -> Values:
    """`scored` has the replies, if the judge's own networks have just ranked them."""
    tokenizer = judge.tokenizer
    seen = [tokenizer.fit(context)[0] for context in contexts]
    targets = [tokenizer.target(reply) for reply in replies]
    messages = [tokenizer.backward_target(context[-1]) for context in seen]
    if scored:
        forward, backward = np.array([(c.forward_logprob, c.backward_logprob) for c in scored]).T
    else:
        forward = judge.scorer.score([tokenizer.prompt(context) for context in seen], targets)
        prompts = [tokenizer.backward_prompt(reply) for reply in replies]
        backward = judge.backward_scorer.score(prompts, messages)
    return semantic_coherence(_per_token(forward, targets), _per_token(backward, messages))


def rate(
    judge: Speaker,
    contexts: Sequence[Sequence[str]],
    replies: Sequence[str],
    scored: Sequence[Candidate] = (),
) -> list[Rewards]:
    """All the rewards of each reply, as the next turn after its context."""
    parts = zip(
        rate_ease(judge, replies).tolist(),
        rate_flow(judge, contexts, replies),
        rate_coherence(judge, contexts, replies, scored).tolist(),
        strict=True,
    )
    return [
        Rewards(ease=r1, flow=r2, coherence=r3, total=total_reward(r1, r2, r3, judge.rewards))
        for r1, r2, r3 in parts
    ]
