"""Paste shapes on photos, and write them with their masks for `wingrad train`.

    python examples/segmentation.py shapes
    wingrad train shapes -o shapes-model

A shape's colour is random, so only its outline tells its class.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from sklearn.datasets import load_sample_images

CLASSES = ("background", "disc", "square", "triangle")
PALETTE = (0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0)
SIDES = {"disc": 32, "square": 4, "triangle": 3}


def scene(
    photo: Image.Image, size: tuple[int, int], random: np.random.Generator
) -> tuple[Image.Image, Image.Image]:
    """A part of the photo with up to four shapes on it, and its mask."""
    part = np.array(size) * min(np.divide(photo.size, size)) * random.uniform(0.3, 0.99)
    corner = random.uniform(0, photo.size - part)
    image = photo.resize(size, box=(*corner, *(corner + part)))
    mask = Image.new("P", size)
    mask.putpalette(PALETTE)
    circles: list[tuple[np.ndarray, float]] = []
    for _ in range(4):
        radius = min(size) * random.uniform(0.12, 0.24)
        centre = random.uniform(radius, np.array(size) - radius)
        if any(np.linalg.norm(centre - other) < radius + its for other, its in circles):
            continue
        circles.append((centre, radius))
        label = int(random.integers(1, len(CLASSES)))
        outline = (*centre, radius), SIDES[CLASSES[label]], random.uniform(0, 360)
        ImageDraw.Draw(image).regular_polygon(*outline, fill=tuple(random.integers(0, 256, 3)))
        ImageDraw.Draw(mask).regular_polygon(*outline, fill=label)
    return image, mask


def write(
    folder: Path, photos: Sequence[str | Path], count: int, size: tuple[int, int], seed: int
) -> None:
    random = np.random.default_rng(seed)
    backgrounds = [Image.open(path).convert("RGB") for path in photos]
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        image, mask = scene(backgrounds[number % len(backgrounds)], size, random)
        image.save(folder / "images" / f"{number}.jpg", quality=90)
        mask.save(folder / "masks" / f"{number}.png")
    (folder / "labels.txt").write_text("\n".join(CLASSES))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Paste shapes on photos.")
    parser.add_argument("folder", type=Path, nargs="?", default=Path("shapes"))
    parser.add_argument("--photos", nargs="+", help="backgrounds; by default scikit-learn's two")
    parser.add_argument("--count", type=int, default=300, help="images to train on")
    parser.add_argument("--size", type=int, nargs=2, default=(100, 75), metavar=("WIDTH", "HEIGHT"))
    options = parser.parse_args(arguments)

    photos = options.photos or load_sample_images().filenames
    held = len(photos) // 4  # given enough photos, validation gets other backgrounds
    size = tuple(options.size)
    write(options.folder / "train", photos[: len(photos) - held], options.count, size, seed=0)
    write(options.folder / "val", photos[-held:], options.count // 3, size, seed=1)
    print(f"wrote {options.folder}; try: wingrad train {options.folder} -o {options.folder}-model")


if __name__ == "__main__":
    main()
