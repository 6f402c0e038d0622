"""The Winograd tiles for which kernels are compiled. A new one costs an entry here."""

from __future__ import annotations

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

    def pieces_of(self, kernel: tuple[int, int]) -> int:
        """How many kernels of its own size make up this one, where zeros fill the last."""
        return -(-kernel[0] // self.taps[0]) * -(-kernel[1] // self.taps[1])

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
# Only the CPU has these, chiefly for the phases of a 3x3 or a 7x7 kernel with a stride of 2.
COMPILED_TILES = (
    *TILES,
    Tile((4, 4), (2, 2)),
    Tile((1, 4), (1, 2)),
    Tile((4, 1), (2, 1)),
    Tile((3, 3), (4, 4)),
)
