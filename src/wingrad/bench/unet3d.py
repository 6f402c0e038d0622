"""A 3-D U-Net, as is used to segment medical scans. It is timed only in training."""

from collections.abc import Sequence
from itertools import pairwise

from wingrad import nn
from wingrad.core.tensor import Tensor
from wingrad.ops.joining import cat


def _level(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        conv = nn.Conv3d(channels, outputs, 3, padding=1, bias=False)
        layers += [conv, nn.BatchNorm3d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet3d(nn.Module):
    """Maps (batch, 1, depth, height, width) to the logits of two classes for each voxel."""

    def __init__(self, widths: Sequence[int] = (16, 32, 64, 128)) -> None:
        super().__init__()
        descent, ascent = pairwise((1, *widths)), list(pairwise(reversed(widths)))
        self.encoders = nn.ModuleList([_level(inputs, outputs) for inputs, outputs in descent])
        self.pool = nn.MaxPool3d(2)
        self.ups = nn.ModuleList([nn.ConvTranspose3d(wide, thin, 2, 2) for wide, thin in ascent])
        self.decoders = nn.ModuleList([_level(2 * thin, thin) for _, thin in ascent])
        self.head = nn.Conv3d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        *encoders, bottom = self.encoders
        skips = []
        for encoder in encoders:
            skips.append(encoder(x))
            x = self.pool(skips[-1])
        x = bottom(x)
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(cat([skips.pop(), up(x)], 1))
        logits: Tensor = self.head(x)
        return logits
