"""Each loss against values worked by hand."""

from math import exp, log

import pytest
import torch
from torch import tensor

from training.stages import aim_losses, rl_losses
from training.stages.likelihood import likelihood_loss


def test_likelihood_sums_tokens_and_averages_turns():
    assert likelihood_loss(tensor([[-8.0, -16.0], [-40.0, 0.0]])).item() == pytest.approx(32 / 16)


def test_soft_argmax_is_hard_forward_and_soft_backward():
    logits = tensor([0.0, log(3) / 2], requires_grad=True)
    word = aim_losses.soft_argmax(logits, temperature=0.5)
    word[1].backward()
    assert word.tolist() == [0, 1]
    slope = (1 / 4) * (3 / 4) / 0.5  # the softmax is (1/4, 3/4)
    assert logits.grad.tolist() == pytest.approx([-slope, slope])


def test_gan_loss():
    # 2 atanh(1/2) = log 3, and a tie is 0.
    loss = aim_losses.gan_loss(real=tensor([0.75, 0.2]), fake=tensor([-0.25, 0.2]))
    assert loss.item() == pytest.approx(-log(3) / 2)


def test_gan_loss_is_finite_at_the_widest_gap():
    assert aim_losses.gan_loss(tensor([1.0]), tensor([-1.0])).item() == pytest.approx(
        -log(1999), 1e-4
    )


def test_information_loss_reinforces_the_sample_that_gives_its_source_back():
    samples = tensor([[-1.0, -2.0]], requires_grad=True)
    back = tensor([[-3.0, -7.0]], requires_grad=True)
    aim_losses.information_loss(samples, back).backward()
    assert samples.grad.tolist() == [[-1, 1]]  # advantages of +2 and -2, over 2 samples
    assert back.grad.tolist() == [[-0.5, -0.5]]


def test_matching_loss():
    loss = aim_losses.matching_loss(torch.eye(2), torch.eye(2), temperature=0.5)
    assert loss.item() == pytest.approx(log(1 + exp(-2)))


def test_policy_gradient_moves_only_the_policy():
    logprobs = tensor([-1.0, -2.0], requires_grad=True)
    advantages = tensor([3.0, -1.0], requires_grad=True)
    loss = rl_losses.policy_gradient_loss(logprobs, advantages)
    loss.backward()
    assert (loss.item(), logprobs.grad.tolist(), advantages.grad) == (0.5, [-1.5, 0.5], None)


def test_baseline_loss():
    assert rl_losses.baseline_loss(tensor([1.0, 0.0]), tensor([2.0, -3.0])).item() == 5


def test_entropy_bonus_is_per_token():
    logprobs = tensor([[-1.0, -5.0], [-4.0, 0.0]])
    assert rl_losses.entropy_bonus(logprobs, tensor([2, 1])).tolist() == [3, 4]


def test_a_spoken_turns_bonus_carries_to_its_answers():
    bonuses = tensor([[[1.0, 2.0]], [[10.0, 20.0]]])
    assert rl_losses.dialogue_bonus(bonuses).tolist() == [[[1, 2]], [[11, 21]]]


def test_siblings_mean_leaves_the_sample_out():
    assert rl_losses.siblings_mean(tensor([[1.0, 3.0, 8.0]])).tolist() == [[5.5, 4.5, 2]]


def test_only_the_spoken_candidate_earns_the_future():
    rewards = tensor([[[1.0, 3.0], [0.0, 0.0]], [[5.0, 1.0], [1.0, 1.0]]])
    # Futures of 5 and 1 are +2 and -2 from their mean, times 2 candidates.
    expected = [[[-1 + 4, 1], [0 - 4, 0]], [[2, -2], [0, 0]]]
    assert rl_losses.self_play_advantages(rewards, 1).tolist() == expected
    assert rl_losses.self_play_advantages(rewards, 0.25)[0].tolist() == [[0, 1], [-1, 0]]


@pytest.mark.parametrize(
    ("progress", "forced", "turns"), [(0, 12, 2), (0.25, 6, 3), (0.5, 0, 4), (0.99, 0, 5)]
)
def test_curricula(progress, forced, turns):
    assert rl_losses.forced_tokens(progress) == forced
    assert rl_losses.dialogue_turns(progress) == turns
