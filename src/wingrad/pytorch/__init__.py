"""The names that PyTorch has, and what to tell a user who asks for one that Wingrad lacks."""

from __future__ import annotations

from functools import cache
from pathlib import Path


@cache
def _lines() -> dict[str, str]:
    text = Path(__file__).with_name("names.txt").read_text(encoding="utf-8")
    return dict(line.split(" ", 1) for line in text.splitlines())


def names_in(owner: str) -> list[str]:
    """The public names of a module or class, such as "torch.nn" or "torch.Tensor"."""
    return _lines().get(owner, "").split()
