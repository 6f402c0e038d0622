"""U-Net, with padded convolutions and batch-norm."""

from collections.abc import Sequence
from itertools import pairwise

from wingrad import nn
from wingrad.core.tensor import Tensor
from wingrad.ops.joining import cat


def _level(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        conv = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
        layers += [conv, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """Maps (batch, in_channels, height, width) to logits (batch, num_classes, height, width).

    The image may have any size. Each level after the first halves it, rounding an odd side up.
    """

    def __init__(
        self,
        in_channels: int = 3,
        num_classes: int = 2,
        widths: Sequence[int] = (32, 64, 128, 256, 512),
    ) -> None:
        super().__init__()
        descent, ascent = pairwise((in_channels, *widths)), list(pairwise(reversed(widths)))
        self.encoders = nn.ModuleList([_level(inputs, outputs) for inputs, outputs in descent])
        self.pool = nn.MaxPool2d(2, ceil_mode=True)
        self.ups = nn.ModuleList([nn.ConvTranspose2d(wide, thin, 2, 2) for wide, thin in ascent])
        self.decoders = nn.ModuleList([_level(2 * thin, thin) for _, thin in ascent])
        self.head = nn.Conv2d(widths[0], num_classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        *encoders, bottom = self.encoders
        skips = []
        for encoder in encoders:
            skips.append(encoder(x))
            x = self.pool(skips[-1])
        x = bottom(x)
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            skip = skips.pop()
            x = decoder(cat([skip, up(x)[:, :, : skip.shape[2], : skip.shape[3]]], 1))
        return self.head(x)
