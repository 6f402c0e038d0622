"""What the network is given: windows of one size, cut from the photos at their working scale."""

from __future__ import annotations

import math
import os
import tempfile
import weakref
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image

from wingrad.core.op import Array
from wingrad.core.tensor import Tensor, from_array
from wingrad.data import Dataset, read_image, transforms
from wingrad.data.fingerprints import fingerprint
from wingrad.data.masks.coding import VOID
from wingrad.data.masks.folder import Masks, on_threads
from wingrad.data.masks.scaling import normalised, resampled, shrunk
from wingrad.data.preprocessing import Preprocessing
from wingrad.data.randomness import stream
from wingrad.errors import FileError

Shape = tuple[int, int]  # the height and the width

_STORED_VOID = VOID % 256
_ANCHORS = 32  # pixels of each class in a photo, on which a window may be centred
_ANCHORED, _WARPED = 0.5, 0.5  # shares of the training windows
_ZOOM, _DEGREES, _SHIFT = 1.25, 10, 0.1


class Scene(NamedTuple):
    offset: int  # in the file
    shape: Shape
    anchors: list[Array]  # for each class that it has, some (row, column)


class Scenes:
    """Photos and masks at the working scale, in a file without a name.

    So each is decoded only once, and memory stays flat however many there are.
    """

    def __init__(self, masks: Masks, steps: Preprocessing) -> None:
        self.steps, self.scenes = steps, list[Scene]()

        def working(index: int) -> Array:
            photo = shrunk(read_image(masks.pairs[index].photo), steps.size)
            classes = resampled(masks[index], photo.size)
            return np.dstack([np.asarray(photo), classes.astype(np.uint8)])

        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            for pixels in on_threads(working, range(len(masks))):
                shape = pixels.shape[0], pixels.shape[1]
                self.scenes.append(Scene(self._file.tell(), shape, _anchors(pixels[..., 3])))
                self._file.write(pixels.tobytes())
            self._file.flush()
        except OSError as error:
            raise FileError(
                f"cannot keep the scaled photos in {tempfile.gettempdir()}: {error.strerror}; free "
                "some space, set TMPDIR to another folder, or give a smaller --size"
            ) from None

    def window(self, index: int, shape: Shape, matrix: Array) -> tuple[Image.Image, Image.Image]:
        """`matrix` takes (x, y, 1) in the window to (x, y) in the scene, beyond which is void."""
        offset, (height, width), _ = self.scenes[index]
        reach = matrix[1] @ [[0, shape[1], 0, shape[1]], [0, 0, shape[0], shape[0]], [1] * 4]
        top = min(max(math.floor(reach.min()) - 1, 0), height - 1)
        rows = min(max(math.ceil(reach.max()) + 1, top + 1), height) - top
        data = os.pread(self._file.fileno(), 4 * width * rows, offset + 4 * width * top)
        band = Image.frombytes("RGBA", (width, rows), data)
        way = (
            shape[::-1],
            Image.Transform.AFFINE,
            (matrix - [[0, 0, 0], [0, 0, top]]).ravel().tolist(),
        )
        mean = tuple(round(255 * each) for each in self.steps.mean)
        photo = band.convert("RGB").transform(*way, Image.Resampling.BILINEAR, fillcolor=mean)
        return photo, band.getchannel("A").transform(*way, fillcolor=_STORED_VOID)

    def sample(self, photo: Image.Image, mask: Image.Image) -> tuple[Tensor, Tensor]:
        classes = np.asarray(mask).astype(np.int64)
        classes[classes == _STORED_VOID] = VOID
        return from_array(normalised(np.asarray(photo), self.steps)), from_array(classes)


class RandomWindows(Dataset[tuple[Tensor, Tensor]]):
    """One of each scene: shifted, often zoomed and turned a little, and lit in another way."""

    def __init__(self, scenes: Scenes, shape: Shape, flip: bool) -> None:
        self._scenes, self._shape, self._flip = scenes, shape, flip
        self._light = transforms.ColorJitter(0.2, 0.2, 0.2)

    def __len__(self) -> int:
        return len(self._scenes.scenes)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        random, scene, shape = stream(), self._scenes.scenes[index], np.array(self._shape)
        spare = np.subtract(scene.shape, shape)
        corner = random.uniform(0, 1, 2) * spare
        if scene.anchors and random.random() < _ANCHORED:  # or most would miss a small class
            anchor = random.choice(scene.anchors[random.integers(len(scene.anchors))])
            corner = anchor - random.uniform(0.1, 0.9, 2) * shape
            corner = corner.clip(np.minimum(spare, 0), np.maximum(spare, 0))
        corner = (corner + random.uniform(-_SHIFT, _SHIFT, 2) * shape).round()
        linear = np.eye(2)
        if random.random() < _WARPED:  # not always, as it blurs what predictions will see sharp
            angle = math.radians(random.uniform(-_DEGREES, _DEGREES))
            cos, sin = math.cos(angle), math.sin(angle)
            linear = _ZOOM ** random.uniform(-1, 1) * np.array([[cos, -sin], [sin, cos]])
        if self._flip and random.random() < 0.5:
            linear[:, 0] *= -1
        middle = shape[::-1] / 2
        matrix = np.column_stack([linear, corner[::-1] + middle - linear @ middle])
        photo, mask = self._scenes.window(index, self._shape, matrix)
        return self._scenes.sample(self._light(photo), mask)

    def _fingerprint(self) -> str:
        """The run's record has that of the files."""
        return fingerprint([self._shape, self._flip, *(x.shape for x in self._scenes.scenes)])


class TiledWindows(Dataset[tuple[Tensor, Tensor]]):
    """Those that cover some scenes, each pixel once."""

    def __init__(self, scenes: Scenes, most: int) -> None:
        self._scenes = scenes
        # Equal parts, so that little of the last one is padding.
        longest = np.max([scene.shape for scene in scenes.scenes], 0).tolist()
        height, width = (math.ceil(side / math.ceil(side / most)) for side in longest)
        self._shape = height, width
        self._corners = [
            (index, top, left)
            for index, (_, (rows, columns), _) in enumerate(scenes.scenes)
            for top, left in product(range(0, rows, height), range(0, columns, width))
        ]

    def __len__(self) -> int:
        return len(self._corners)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        scene, top, left = self._corners[index]
        matrix = np.array([[1, 0, left], [0, 1, top]])
        return self._scenes.sample(*self._scenes.window(scene, self._shape, matrix))

    def _fingerprint(self) -> str:
        return fingerprint([self._shape, *self._corners])


def _anchors(classes: Array) -> list[Array]:
    found = []
    for label in np.flatnonzero(np.bincount(classes.ravel())[:_STORED_VOID]):
        places = np.flatnonzero(classes == label)
        chosen = places[np.linspace(0, len(places) - 1, _ANCHORS).astype(int)]
        found.append(np.column_stack(np.unravel_index(chosen, classes.shape)).astype(np.int32))
    return found


def typical_shape(scenes: Sequence[Scene], most: int) -> Shape:
    height, width = (
        np.median([scene.shape for scene in scenes], 0).clip(max=most).astype(int).tolist()
    )
    return height, width
