"""The learned baseline of the RL paper's MI stage (Li et al. 2016)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Baseline(nn.Module):
    """Predicts a sample's reward from its context's encoding and its siblings' mean reward.

    The paper's reads the sample itself. That biases the gradient, and a perfect one would cancel
    the reward.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.correct = nn.Sequential(nn.Linear(features + 1, 64), nn.Tanh(), nn.Linear(64, 1))

    def forward(self, encodings: Tensor, siblings: Tensor) -> Tensor:
        """`encodings` is [B, features] and `siblings` [B]."""
        inputs = torch.cat([F.normalize(encodings.float(), dim=1), siblings.unsqueeze(1)], 1)
        predicted: Tensor = siblings + self.correct(inputs).flatten()
        return predicted
