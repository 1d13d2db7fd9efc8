"""The RL paper's policy (Li et al. 2016): an LSTM encoder-decoder with attention."""

import torch
from torch import Tensor, nn

from server.manifest import Architecture
from server.tokens import PAD
from training.networks.policy import State
from training.networks.recurrent import Recurrent

IGNORED = -1e4  # an attention score that gets no weight


class AttentionLstm(Recurrent):
    """Attends to each prompt token's encoder state and its word vector, which keeps names."""

    state_names = ("hidden", "cell", "memory", "padding")

    def __init__(self, shape: Architecture) -> None:
        memory = shape.hidden + shape.embedding
        super().__init__(shape, decoder_input=shape.embedding, readout_input=shape.hidden + memory)
        self.embed_size = shape.hidden
        self.encoder = nn.LSTM(shape.embedding, shape.hidden, batch_first=True)
        self.first_hidden = nn.Linear(shape.hidden, shape.hidden)
        self.query = nn.Linear(shape.hidden, memory, bias=False)
        self.attention_scale = memory**-0.5

    def embed(self, prompts: Tensor) -> Tensor:
        return self._read(prompts)[0]

    def encode(self, prompts: Tensor, owners: Tensor, latent: Tensor) -> State:
        summary, memory = self._read(prompts)
        cell = self.first_hidden(summary)
        padding = (prompts == PAD).unsqueeze(1).float() * IGNORED
        return tuple(x.index_select(0, owners) for x in (cell.tanh(), cell, memory, padding))

    def features(self, state: State, outputs: Tensor) -> Tensor:
        memory, padding = state[2:]
        scores = self.query(outputs) @ memory.transpose(1, 2) * self.attention_scale + padding
        return torch.cat([outputs, scores.softmax(-1) @ memory], 2)

    def _read(self, prompts: Tensor) -> tuple[Tensor, Tensor]:
        """The mean encoder state [P, H], and the memory [P, S, H + E]."""
        words = self.read_prompt(prompts)
        outputs, _ = self.encoder(words)  # one-way, so padding on the right changes nothing
        real = (prompts != PAD).unsqueeze(2).to(outputs.dtype)
        summary = (outputs * real).sum(1) / real.sum(1)
        return summary, torch.cat([outputs, words.to(outputs.dtype)], 2)
