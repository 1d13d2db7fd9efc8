"""The objectives of Li et al. 2016. The rewards are in `server/rewards.py`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from server.words import Said, is_dull, words

FIRST_FORCED_TOKENS = 12
FORCING_SHARE = 0.5  # of the MI stage
FIRST_TURNS, LAST_TURNS = 2, 5
USUAL_OVERLAP = 0.25  # unrelated turns share about this many words


def policy_gradient_loss(logprobs: Tensor, advantages: Tensor) -> Tensor:
    """REINFORCE: a loss whose gradient is -E (reward - baseline) grad log p(a | state)."""
    return -(advantages.detach() * logprobs).mean()


def baseline_loss(predicted: Tensor, rewards: Tensor) -> Tensor:
    """E (b - reward)^2."""
    return (predicted - rewards).square().mean()


def entropy_bonus(logprobs: Tensor, lengths: Tensor) -> Tensor:
    """-log p_policy(a) / N_a, from token log-probabilities [B, T]. Training adds it to r3.

    r3's first term, log p_frozen(a) / N_a, is highest for "I don't know" and outweighs the
    second, so r3 alone makes a model duller. With this, that term is a KL penalty per token: it
    still punishes gibberish, but no longer pays for being predictable.
    """
    return -logprobs.detach().sum(1) / lengths


def dialogue_bonus(bonuses: Tensor) -> Tensor:
    """Each candidate's entropy bonus, plus that of the turn it answers. [turns, dialogues, *].

    A spoken turn is the target of the next r3's second term, log q(a | answer) / N_a, and would
    be paid there too for being predictable. With this, that term is mutual information.
    """
    answered = torch.zeros_like(bonuses[:, :, :1])
    answered[1:] = bonuses[:-1, :, :1]
    return bonuses + answered


def staleness(context: Sequence[str], turn: str, dull_replies: tuple[str, ...]) -> float:
    """How near a turn is to a dull or an earlier one, plus the share of its words that it repeats.

    Not in the paper. r2 should do this, but it pays for odd turns as well as for new ones.
    """
    own = words(turn)
    copied = 1.0 if is_dull(turn, dull_replies) else Said(context).overlap(turn)
    return max(0.0, copied - USUAL_OVERLAP) + 1 - len(set(own)) / len(own)


def siblings_mean(rewards: Tensor) -> Tensor:
    """For each of [contexts, candidates], the mean of the other candidates' rewards."""
    return (rewards.sum(1, keepdim=True) - rewards) / (rewards.shape[1] - 1)


def self_play_advantages(rewards: Tensor, future_weight: float) -> Tensor:
    """For J = E sum_i R(a_i, state_i). Both are [turns, dialogues, candidates].

    A candidate is measured against its siblings. The first of them was spoken, so it also earns
    the rewards of all later turns, against the other dialogues'. It alone carries that term,
    which is therefore scaled by their number. A `future_weight` of 1 is the paper's objective.
    """
    spoken = rewards[:, :, 0]
    future = spoken.flip(0).cumsum(0).flip(0) - spoken
    later = torch.zeros_like(rewards)
    later[:, :, 0] = (future - future.mean(1, keepdim=True)) * rewards.shape[2]
    return rewards - rewards.mean(2, keepdim=True) + future_weight * later


def forced_tokens(progress: float) -> int:
    """The MI stage's curriculum: L, the leading tokens that likelihood trains, falls to 0."""
    return round(FIRST_FORCED_TOKENS * max(0.0, 1 - progress / FORCING_SHARE))


def dialogue_turns(progress: float) -> int:
    """Self-play's curriculum: dialogues grow from 2 turns to 5."""
    return min(LAST_TURNS, FIRST_TURNS + int(progress * (LAST_TURNS - FIRST_TURNS + 1)))
