"""The curves of a run, kept in its folder for the pages of later evaluations."""

from __future__ import annotations

import json
import warnings
from math import isfinite, nan
from pathlib import Path
from typing import NamedTuple

from wingrad.atomic import FileKind, atomic_write
from wingrad.recipes.folder import HISTORY

FORMAT_VERSION = 1
_KIND = FileKind.matching("the history of a run", rb'\{"format": \d+, "kept_epoch"')


class History(NamedTuple):
    curves: dict[str, list[float]]  # as `Trainer.fit` gives them
    kept_epoch: int  # counted from 1

    def save(self, folder: Path) -> None:
        curves = {
            name: [value if isfinite(value) else None for value in values]
            for name, values in self.curves.items()
        }
        content = {"format": FORMAT_VERSION, "kept_epoch": self.kept_epoch, "curves": curves}
        with atomic_write(folder / HISTORY, _KIND) as temporary:
            temporary.write_text(json.dumps(content) + "\n")

    @classmethod
    def load(cls, folder: Path) -> History | None:
        try:
            content = json.loads((folder / HISTORY).read_bytes())
            if content["format"] != FORMAT_VERSION:
                raise ValueError(f"it has the format {content['format']}")
            curves = {
                name: [nan if value is None else float(value) for value in values]
                for name, values in content["curves"].items()
            }
            return cls(curves, int(content["kept_epoch"]))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            message = f"the page has no curves, as {folder / HISTORY} cannot be read: {error}"
            warnings.warn(message, stacklevel=2)
            return None
