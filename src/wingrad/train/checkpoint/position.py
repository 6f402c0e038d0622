"""Where a run stands in its data and in its random numbers."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from wingrad.data import DataLoader
from wingrad.data.identity import digest
from wingrad.errors import FileError
from wingrad.ops.creation import tensor
from wingrad.ops.generator import get_rng_state, set_rng_state
from wingrad.train.batches import batch_count
from wingrad.train.totals import Totals


@dataclass
class Position:
    batches: int | None  # in an epoch
    seed: int | None  # of the DataLoader, if it is one
    first_pass: int  # that loader's `epoch` when the run began
    validation_seed: int | None = None
    # The rest is of the present epoch.
    has_begun: bool = False
    batch: int = 0  # those that are done
    totals: Totals = field(default_factory=lambda: Totals(is_training=True))  # over them
    first_order: dict[str, Any] | None = None  # the state in which a sampler or a stream began
    first_random: dict[str, Any] | None = None  # the states under which a stream began
    first_batch: str | None = None  # and its digest

    @classmethod
    def at_start(cls, data: object, validation_data: object) -> Self:
        seed, first_pass = (data.seed, data.epoch) if isinstance(data, DataLoader) else (None, 0)
        validation_seed = validation_data.seed if isinstance(validation_data, DataLoader) else None
        return cls(batch_count(data), seed, first_pass, validation_seed)

    def next_epoch(self) -> Position:
        return Position(self.batches, self.seed, self.first_pass, self.validation_seed)

    def state_dict(self) -> dict[str, Any]:
        return vars(self) | {"totals": self.totals.state_dict()}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Self:
        return replace(cls(**state), totals=Totals.from_state_dict(state["totals"]))

    def replayed(self, stream: Iterable[Any]) -> Iterator[Any]:
        """A pass over a stream, which in a resumed epoch must begin as it did.

        The batches that are done come again, to be skipped, under the random states that they had.
        """
        done, present = self.batch, random_states()
        if not done:
            self.first_random = present
        elif self.first_random:
            set_random_states(self.first_random)
        with ExitStack() as stack:
            if hasattr(batches := iter(stream), "close"):
                stack.callback(batches.close)  # a loader's workers end with it
            for number, batch in enumerate(batches, 1):
                if number == 1:
                    self._compare(digest(batch))
                yield batch
                if number == done:
                    set_random_states(present)

    def _compare(self, first_batch: str) -> None:
        if self.batch and self.first_batch not in (None, first_batch):
            raise FileError(
                "cannot resume: the data begins with another batch than it did in this epoch, so "
                "samples would be repeated and dropped. Give the same data, and the same workers"
            )
        self.first_batch = first_batch


def random_states() -> dict[str, Any]:
    """A model or a callback may draw from any of the three."""
    kind, key, *rest = np.random.get_state()
    version, words, spare = random.getstate()
    return {
        "wingrad": get_rng_state(),
        "numpy": [kind, tensor(key), *rest],
        "python": [version, tensor(words), spare],
    }


def set_random_states(states: dict[str, Any]) -> None:
    set_rng_state(states["wingrad"])
    kind, key, *rest = states["numpy"]
    np.random.set_state((kind, key.cpu().numpy(), *rest))
    version, words, spare = states["python"]
    random.setstate((version, tuple(words.tolist()), spare))
