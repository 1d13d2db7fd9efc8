"""What both paper-family networks share: tied word vectors around an LSTM decoder."""

from abc import abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from server.manifest import Architecture
from server.tokens import BEGIN, PAD
from training.networks.policy import Policy, State

# Tied vectors must be small to make sane logits, and large to drive an LSTM.
INPUT_GAIN = 8.0


class Recurrent(Policy):
    """A state is the LSTM's (hidden, cell), then whatever stays fixed during a reply."""

    state_names: tuple[str, ...]

    def __init__(self, shape: Architecture, decoder_input: int, readout_input: int) -> None:
        super().__init__()
        self.words = nn.Embedding(shape.vocabulary, shape.embedding)
        nn.init.normal_(self.words.weight, std=shape.embedding**-0.5)
        self.word_bias = nn.Parameter(torch.zeros(shape.vocabulary))
        self.recency = nn.Embedding(2, shape.embedding)
        nn.init.normal_(self.recency.weight, std=0.3)
        self.decoder = nn.LSTM(decoder_input, shape.hidden, batch_first=True)
        self.readout = nn.Sequential(
            nn.Linear(readout_input, shape.embedding), nn.LayerNorm(shape.embedding)
        )

    @abstractmethod
    def encode(self, prompts: Tensor, owners: Tensor, latent: Tensor) -> State:
        """The state before the first token."""

    @abstractmethod
    def features(self, state: State, outputs: Tensor) -> Tensor:
        """The readout's input [B, T, *], from the LSTM's outputs [B, T, H]."""

    def fixed_input(self, state: State) -> Tensor | None:
        """What the LSTM reads beside each word, [B, *]."""
        return None

    def start(self, prompts: Tensor, owners: Tensor, latent: Tensor) -> tuple[Tensor, State]:
        return self.step(self.encode(prompts, owners, latent), torch.full_like(owners, BEGIN))

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        words = tokens @ self.words.weight if tokens.is_floating_point() else self.words(tokens)
        inputs = self._inputs(state, words.unsqueeze(1)).squeeze(1)
        # For one token, the cell is over twice as fast as the whole layer.
        hidden, cell = torch.lstm_cell(inputs, state[:2], *self.decoder.parameters())
        features = self.features(state, hidden.unsqueeze(1)).squeeze(1)
        return self.predict(features).float(), (hidden, cell, *state[2:])

    def score(self, prompts: Tensor, owners: Tensor, latent: Tensor, targets: Tensor) -> Tensor:
        previous = F.pad(targets[:, :-1], (1, 0), value=BEGIN).clamp(min=0)
        state = self.encode(prompts, owners, latent)
        first = state[0].unsqueeze(0), state[1].unsqueeze(0)
        outputs, _ = self.decoder(self._inputs(state, self.words(previous)), first)
        features = self.features(state, outputs)
        # The output layer is most of the work, so it skips the padding.
        flat = targets.flatten()
        real = (flat != PAD).nonzero().flatten()
        logprobs = self.predict(features.flatten(0, 1).index_select(0, real))
        chosen = logprobs.gather(1, flat[real].unsqueeze(1)).flatten().float()
        return torch.zeros_like(flat, dtype=chosen.dtype).scatter(0, real, chosen).view_as(targets)

    def read_prompt(self, prompts: Tensor) -> Tensor:
        """Word vectors [P, S, E], marked as the message's or the earlier turn's."""
        in_message = (prompts == BEGIN).long().cumsum(1)
        words: Tensor = self.words(prompts.clamp(min=0)) * INPUT_GAIN + self.recency(in_message)
        return words

    def _inputs(self, state: State, words: Tensor) -> Tensor:
        """What the LSTM reads for word vectors [B, T, E]."""
        inputs = words * INPUT_GAIN
        if (fixed := self.fixed_input(state)) is not None:
            inputs = torch.cat([inputs, fixed.unsqueeze(1).expand(-1, words.shape[1], -1)], 2)
        return inputs

    def predict(self, features: Tensor) -> Tensor:
        logits = F.linear(self.readout(features), self.words.weight, self.word_bias)
        return logits.log_softmax(-1)
