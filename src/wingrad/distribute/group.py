"""The processes of a run. This is the one that is alone; `mpi.py` has those of a launcher."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np

from wingrad.core.mode import recording
from wingrad.core.op import Array
from wingrad.core.tensor import from_array
from wingrad.errors import WingradError
from wingrad.ops.writes import store

_T = TypeVar("_T")

_SIZE_VARIABLES = (
    "PMI_SIZE",  # MPICH and Intel MPI
    "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",  # srun, but not the batch script around it
)
_OWNER = "WINGRAD_RANK_PID"


class Group:
    """Each method is called by all ranks, and `what` says in an error where a rank was."""

    rank, size = 0, 1
    machines = 1
    timeout: float  # seconds

    def __init__(self) -> None:
        self._started: list[Any] = []
        self.batches: dict[object, int] = {}  # the samples of each that is at hand
        self.after_batches = ExitStack()
        self.compared: WeakSet[Any] = WeakSet()  # loaders whose samples all ranks have alike
        with recording(None):
            self.samples = from_array(_count(1))

    def set_samples(self, count: int) -> None:
        store(self.samples, _count(count))

    def sum(self, array: Array, what: str) -> Array:
        return array

    def start_sum(self, array: Array, what: str) -> None:
        self._started.append(lambda: array)

    def finish_sum(self) -> Array:
        total: Array = self._started.pop(0)()
        return total

    def gather(self, value: _T, what: str) -> list[_T]:
        return [value]

    def broadcast(self, value: _T, what: str) -> _T:
        return value

    def on_chief(self, function: Callable[[], _T], what: str) -> _T:
        """Rank 0 calls `function`, and all get its result or its error."""
        result: Any = None
        try:
            result = function() if self.rank == 0 else None
        except WingradError as error:
            result = error
        if isinstance(result := self.broadcast(result, what), WingradError):
            raise result
        return result  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"{self.size} ranks"

    def __deepcopy__(self, memo: object) -> Group:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled model is on its own."""
        return type(None), ()


@cache
def _count(number: int) -> Array:
    """One array for each number, as a traced step redoes its preparations for a new array."""
    return np.array(number, np.int64)


def launched_sizes() -> dict[str, int]:
    """Each variable by which a launcher says that this is one of several ranks.

    A process may inherit those of an outer launcher, so only MPI can tell which of them is true.
    """
    if os.environ.get(_OWNER, str(os.getpid())) != str(os.getpid()):
        return {}  # a rank's child has inherited the variables, but is no rank
    names = [*_SIZE_VARIABLES, *["WORLD_SIZE"] * ("TORCHELASTIC_RUN_ID" in os.environ)]  # torchrun
    sizes = {name: int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()}
    return {name: size for name, size in sizes.items() if size > 1}


@cache
def world() -> Group:
    """Without a launcher, MPI is neither started nor needed."""
    if not launched_sizes():
        return Group()
    from wingrad.distribute.mpi import MpiGroup

    os.environ[_OWNER] = str(os.getpid())
    return MpiGroup()
