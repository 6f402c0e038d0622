"""The Winograd tiles for which kernels are compiled. A new one costs an entry here."""

from __future__ import annotations

from math import prod
from typing import NamedTuple


class Tile(NamedTuple):
    """F(outputs, taps) along the height, nested with another along the width."""

    outputs: tuple[int, int]
    taps: tuple[int, int]

    @property
    def points(self) -> int:
        """The multiplications in a tile, for each pair of input and output channels."""
        return (self.outputs[0] + self.taps[0] - 1) * (self.outputs[1] + self.taps[1] - 1)

    def needed_for(self, height: int, width: int) -> int:
        """How many tiles cover an output of this size."""
        return -(-height // self.outputs[0]) * -(-width // self.outputs[1])

    def points_needed_for(self, height: int, width: int) -> int:
        """Those of all these tiles, less the ones that reach only beyond the image.

        The last tile's overhang frees its last point. A longer one is shared with the first tile,
        and frees its first point too.
        """
        return prod(
            -(-size // outputs) * (outputs + taps - 1) - min(-size % outputs, 2)
            for size, outputs, taps in zip((height, width), self.outputs, self.taps, strict=True)
        )

    def __str__(self) -> str:
        if self.taps[0] == 1:
            return f"F({self.outputs[1]},{self.taps[1]})"
        return "F({}x{},{}x{})".format(*self.outputs, *self.taps)


# A sequence is an image of height 1, and F(1,1) is the identity.
TILES = (
    Tile((2, 2), (3, 3)),
    Tile((4, 4), (3, 3)),
    Tile((1, 2), (1, 3)),
    Tile((1, 4), (1, 3)),
    Tile((1, 3), (1, 4)),
    Tile((1, 5), (1, 4)),
    Tile((1, 2), (1, 5)),
    Tile((1, 4), (1, 5)),
)
# On the CPU, the phases of a 3x3 or a 7x7 kernel with a stride of 2 can also have these.
COMPILED_TILES = (
    *TILES,
    Tile((4, 4), (2, 2)),
    Tile((1, 4), (1, 2)),
    Tile((4, 1), (2, 1)),
    Tile((3, 3), (4, 4)),
)
