"""The equations of Zhang et al. 2018. `adversarial.py` adds them up, as equations 1 and 7."""

import torch
from torch import Tensor
from torch.nn import functional as F

ATANH_LIMIT = 0.999


def soft_argmax(logits: Tensor, temperature: float) -> Tensor:
    """Equation 2: onehot(y) = softmax(logits / tau), for the gradient.

    The value is the exact one-hot. A discriminator could spot soft words without reading them.
    """
    soft = (logits / temperature).softmax(-1)
    hard = torch.zeros_like(soft).scatter_(-1, logits.argmax(-1, keepdim=True), 1.0)
    return hard + (soft - soft.detach())


def gan_loss(real: Tensor, fake: Tensor) -> Tensor:
    """Equation 3: L_GAN = -E f(D(T, S) - D(T~, S)), with f(x) = 2 atanh(x).

    The discriminator minimises it and the generator maximises it. A difference of cosines spans
    [-2, 2], so it is halved to fit atanh.
    """
    return -2 * ((real - fake) / 2).clamp(-ATANH_LIMIT, ATANH_LIMIT).atanh().mean()


def information_loss(sample_logprobs: Tensor, reconstruction_logprobs: Tensor) -> Tensor:
    """Equations 5 and 6: a loss whose gradient is that of -L_MI = -E log q(S | T~).

    Both are [contexts, samples]. p learns by REINFORCE, against the mean reward of its samples
    for the same context, and q learns to recover the context from those samples.
    """
    rewards = reconstruction_logprobs.detach()
    advantages = rewards - rewards.mean(1, keepdim=True)
    return -(advantages * sample_logprobs + reconstruction_logprobs).mean()


def matching_loss(messages: Tensor, replies: Tensor, temperature: float) -> Tensor:
    """Cross-entropy of picking each message's own reply from the batch, by cosine.

    Not in the paper. It makes the discriminator judge relevance rather than style.
    """
    cosines = (messages @ replies.T).float()
    return F.cross_entropy(cosines / temperature, torch.arange(len(cosines), device=cosines.device))
