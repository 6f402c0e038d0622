"""The sentence classifier of Kim, "Convolutional Neural Networks for Sentence Classification"."""

from collections.abc import Sequence

from wingrad import nn
from wingrad.core.tensor import Tensor
from wingrad.ops.joining import cat


class TextCNN(nn.Module):
    """Maps int64 tokens (batch, length) to logits (batch, num_classes).

    Token 0 is padding, and a sentence's logits do not depend on how much of it follows. There are
    `filters` filters of each width, and each reports its best match anywhere in the sentence.
    """

    def __init__(
        self,
        vocabulary_size: int,
        num_classes: int,
        embedding_dim: int = 128,
        widths: Sequence[int] = (3, 4, 5),
        filters: int = 128,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, embedding_dim)
        # Most words are rare. From the usual N(0, 1), their few updates would be lost in the noise.
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        # With its whole width of zeros at each end, a filter meets every window that overlaps the
        # sentence, and an empty one. More padding only repeats the empty one, so needs no mask.
        self.convs = nn.ModuleList(
            nn.Conv1d(embedding_dim, filters, width, padding=width) for width in widths
        )
        self.pool = nn.AdaptiveMaxPool1d(1)
        self.dropout = nn.Dropout(dropout)
        self.fc = nn.Linear(filters * len(widths), num_classes)

    def forward(self, tokens: Tensor) -> Tensor:
        vectors = self.embedding(tokens) * (tokens != 0).unsqueeze(2)
        sequence = vectors.transpose(1, 2)
        matches = cat([self.pool(conv(sequence)).squeeze(2) for conv in self.convs], 1)
        logits: Tensor = self.fc(self.dropout(matches.relu()))
        return logits
