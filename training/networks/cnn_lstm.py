"""The AIM paper's generator (Zhang et al. 2018, section 2.2 and figure 2).

Departures: the encoder pools all of its layers, so it takes any length and keeps single words;
H0 is normalised, so the network can't outgrow the noise; the output layer also reads H0 + Z.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from server.manifest import Architecture
from server.tokens import PAD
from training.networks.policy import State
from training.networks.recurrent import Recurrent

FILTER, STRIDE = 5, 2
# Of Z, beside an H0 whose entries have variance 1.
NOISE_STD = 0.4


def convolve(layer: nn.Module, features: Tensor) -> Tensor:
    """On a GPU, as a matrix product: cuDNN plans for each shape, and ours seldom repeat."""
    weight, bias = layer.parameters()
    if not features.is_cuda:
        return F.conv1d(features, weight, bias, STRIDE)
    windows = features.unfold(2, FILTER, STRIDE).transpose(1, 2).flatten(2)
    return F.linear(windows, weight.flatten(1), bias).transpose(1, 2)


class ConvEncoder(nn.Module):
    """Strided convolutions from word vectors to one vector of fixed length."""

    def __init__(self, channels: Sequence[int], size: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv1d(wide, narrow, FILTER, STRIDE) for wide, narrow in pairwise(channels)
        )
        self.project = nn.Linear(sum(channels), size)
        self.norm = nn.LayerNorm(size, elementwise_affine=False)

    def forward(self, words: Tensor, real: Tensor) -> Tensor:
        """`words` is [B, S, E]; `real` [B, S] is False at padding."""
        mask = real.unsqueeze(1).to(words.dtype)
        features = words.transpose(1, 2) * mask
        pooled = [features.sum(2) / mask.sum(2).sqrt()]
        for layer in self.layers:
            mask = mask[:, :, ::STRIDE]
            # The layer's own padding gives wrong bfloat16 gradients when its input is one long.
            features = convolve(layer, F.pad(features, (FILTER // 2, FILTER // 2))).relu() * mask
            pooled.append(features.amax(2))
        summary: Tensor = self.norm(self.project(torch.cat(pooled, 1)))
        return summary


class CnnLstm(Recurrent):
    state_names = ("hidden", "cell", "source")

    def __init__(self, shape: Architecture) -> None:
        width = shape.embedding
        super().__init__(shape, decoder_input=2 * width, readout_input=shape.hidden + width)
        self.latent_size = self.embed_size = width
        self.encoder = ConvEncoder([width, width * 5 // 6, width * 2 // 3, width * 2 // 3], width)
        self.first_hidden = nn.Linear(width, shape.hidden)

    def embed(self, prompts: Tensor) -> Tensor:
        summary: Tensor = self.encoder(self.read_prompt(prompts), prompts != PAD)
        return summary

    def encode(self, prompts: Tensor, owners: Tensor, latent: Tensor) -> State:
        source = self.embed(prompts).index_select(0, owners) + NOISE_STD * latent  # H0 + Z
        cell = self.first_hidden(source)
        return cell.tanh(), cell, source

    def fixed_input(self, state: State) -> Tensor:
        return state[2]

    def features(self, state: State, outputs: Tensor) -> Tensor:
        return torch.cat([outputs, state[2].unsqueeze(1).expand(-1, outputs.shape[1], -1)], 2)
