"""The embedding discriminator (Zhang et al. 2018, section 2.2 and figure 3)."""

from torch import Tensor, nn
from torch.nn import functional as F

from server.tokens import PAD
from training.networks.cnn_lstm import ConvEncoder

WIDTH = 64


class Discriminator(nn.Module):
    """D(T, S) is the dot product of two unit vectors, one from each of two CNNs."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary, WIDTH)
        nn.init.normal_(self.words.weight, std=0.1)
        self.messages = ConvEncoder([WIDTH] * 4, WIDTH)  # the paper's W_s
        self.replies = ConvEncoder([WIDTH] * 4, WIDTH)  # and W_t

    def embed(self, side: ConvEncoder, ids: Tensor, one_hots: Tensor | None = None) -> Tensor:
        """Unit vectors for turns `ids` [B, T]. Gradients reach their `one_hots` [B, T, V]."""
        words = self.words(ids.clamp(min=0)) if one_hots is None else one_hots @ self.words.weight
        return F.normalize(side(words, ids != PAD).float(), dim=1)
