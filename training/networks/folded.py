"""A recurrent network's decoding step, rearranged for export.

A step is bound by reading weights. Most of the LSTM's multiply a word vector, which a table per
token can replace, or an input that is fixed for the whole reply. ONNX Runtime builds the table
at load. The results equal `Recurrent.step`'s.
"""

import torch
from torch import Tensor

from training.networks.policy import State
from training.networks.recurrent import INPUT_GAIN, Recurrent


def encode(network: Recurrent, prompts: Tensor, owners: Tensor, latent: Tensor) -> State:
    """The network's first state, and then the part of the gates that no step changes."""
    state = network.encode(prompts, owners, latent)
    lstm = network.decoder.get_parameter
    gates = (lstm("bias_ih_l0") + lstm("bias_hh_l0")).expand(owners.shape[0], -1)
    if (fixed := network.fixed_input(state)) is not None:
        gates = gates + fixed @ lstm("weight_ih_l0")[:, network.words.embedding_dim :].T
    return (*state, gates)


def step(network: Recurrent, tokens: Tensor, *state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The next token's log-probabilities, and the LSTM's new hidden and cell states."""
    hidden, cell, *_, fixed_gates = state
    lstm, words = network.decoder.get_parameter, network.words
    table = (words.weight * INPUT_GAIN) @ lstm("weight_ih_l0")[:, : words.embedding_dim].T
    gates = torch.addmm(table.index_select(0, tokens) + fixed_gates, hidden, lstm("weight_hh_l0").T)
    admit, retain, update, emit = torch.split(gates, [network.decoder.hidden_size] * 4, 1)
    cell = retain.sigmoid() * cell + admit.sigmoid() * update.tanh()
    hidden = emit.sigmoid() * cell.tanh()
    features = network.features(state[:-1], hidden.unsqueeze(1))
    return network.predict(features.flatten(0, 1)), hidden, cell
