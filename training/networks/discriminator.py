"""The embedding discriminator (Zhang et al. 2018, section 2.2 and figure 3)."""

from torch import Tensor, nn
from torch.nn import functional as F

from server.tokens import PAD
from training.networks.cnn_lstm import ConvEncoder

WIDTH = 64


class ProjectedWords(nn.Module):
    """An embedding that learns only a projection: a table for a backbone's words would be 6 MB."""

    vectors: Tensor

    def __init__(self, vectors: Tensor) -> None:
        super().__init__()
        # Pretrained vectors mostly point one way, which would drown their differences.
        centred = vectors.detach().float() - vectors.detach().float().mean(0)
        self.register_buffer("vectors", F.normalize(centred, dim=1), persistent=False)
        self.project = nn.Linear(vectors.shape[1], WIDTH, bias=False)
        nn.init.normal_(self.project.weight, std=0.1)

    @property
    def weight(self) -> Tensor:
        return self.forward(slice(None))

    def forward(self, ids: Tensor | slice) -> Tensor:
        words: Tensor = self.project(self.vectors[ids])
        return words


class Discriminator(nn.Module):
    """D(T, S) is the dot product of two unit vectors, one from each of two CNNs."""

    def __init__(self, vocabulary: int, pretrained_words: Tensor | None = None) -> None:
        super().__init__()
        self.words: nn.Embedding | ProjectedWords
        if pretrained_words is None:
            self.words = nn.Embedding(vocabulary, WIDTH)
            nn.init.normal_(self.words.weight, std=0.1)
        else:
            self.words = ProjectedWords(pretrained_words)
        self.messages = ConvEncoder([WIDTH] * 4, WIDTH)  # the paper's W_s
        self.replies = ConvEncoder([WIDTH] * 4, WIDTH)  # and W_t

    def embed(self, side: ConvEncoder, ids: Tensor, soft: Tensor | None = None) -> Tensor:
        """Unit vectors for turns `ids` [B, T]. Gradients reach their `soft` word vectors."""
        words = self.words(ids.clamp(min=0)) if soft is None else soft
        return F.normalize(side(words, ids != PAD).float(), dim=1)
