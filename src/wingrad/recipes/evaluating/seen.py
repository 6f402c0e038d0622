"""Which samples a trained model has seen, so that they never pass for a test of it."""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

from wingrad.atomic import FileKind, atomic_write
from wingrad.errors import FileError, WingradError
from wingrad.recipes import format1, photos, sentences
from wingrad.recipes.folder import SAMPLES, read_record
from wingrad.recipes.splitting import Split

FORMAT_VERSION = 1
_KIND = FileKind.matching("the list of a run's samples", rb'\{"format": \d+, "trained"')


class Seen(NamedTuple):
    """A digest of each sample, which finds it again in a folder that has grown, shrunk or moved."""

    trained: frozenset[str] = frozenset()
    validated: frozenset[str] = frozenset()

    @classmethod
    def of(cls, identities: Sequence[Hashable], own: int, split: Split) -> Seen:
        """Identities after the first `own` are those of the user's validation set."""
        held_out = {*split.held_out, *range(own, len(identities))}
        digests = list(map(digest, identities))
        trained = frozenset(each for index, each in enumerate(digests) if index not in held_out)
        return cls(trained, frozenset(digests) - trained)

    @classmethod
    def by(cls, run: Path, data: Path) -> Seen | None:
        """Without a list of its samples, a folder's record knows the data only as a whole."""
        if seen := cls.load(run):
            return seen
        recipe = photos if data.is_dir() else sentences
        try:
            record = read_record(run)
            with warnings.catch_warnings(action="ignore"):
                samples = (recipe if record.split else format1).read(data, record.settings)
                if samples.fingerprint != record.data:
                    return None
                split = record.split or format1.split(samples, record.settings)
                return cls.of(recipe.identify(samples), len(samples.data), split)
        except WingradError:
            return None

    def after(self, earlier: Seen) -> Seen:
        """Together with the run whose model this one starts from."""
        trained = self.trained | earlier.trained
        return Seen(trained, (self.validated | earlier.validated) - trained)

    def save(self, folder: Path) -> None:
        lists = {name: sorted(digests) for name, digests in self._asdict().items()}
        with atomic_write(folder / SAMPLES, _KIND) as temporary:
            temporary.write_text(json.dumps({"format": FORMAT_VERSION, **lists}) + "\n")

    @classmethod
    def load(cls, folder: Path) -> Seen | None:
        path = folder / SAMPLES
        try:
            content = json.loads(path.read_bytes())
            if (version := content["format"]) != FORMAT_VERSION:
                raise FileError(f"{path} has the format {version}; upgrade Wingrad to read it")
            return cls(*(frozenset(content[name]) for name in cls._fields))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FileError(f"cannot read {path}: {error!r}; restore it, or remove it") from None


def digest(identity: Hashable) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]
