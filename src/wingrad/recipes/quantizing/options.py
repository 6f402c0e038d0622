"""What a user chooses for `wingrad quantize`."""

from __future__ import annotations

from dataclasses import dataclass

from wingrad.errors import ArgumentError
from wingrad.quantization.judging import Metric
from wingrad.quantization.search import Target
from wingrad.recipes.task import flag


@dataclass(frozen=True, kw_only=True)
class Options:
    target: Target
    samples: int  # the most that are used
    metric: Metric | None = None
    full_range: bool = False
    seed: int = 0
    labels: list[str] | None = None  # the names of the model's classes
    size: tuple[int, int] | None = None
    pixels: str | None = None
    bgr: bool = False
    tokenizer: str | None = None
    text_column: str | None = None
    label_column: str | None = None
    encoding: str | None = None

    def refuse(self, kind: str, *names: str) -> None:
        for name in names:
            if getattr(self, name):
                raise ArgumentError(f"{flag(name)} does not apply to {kind}")
