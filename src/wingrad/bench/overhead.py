"""Fixed costs: the import, and ops so small that their time is all dispatch."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from wingrad.bench.frameworks import Framework, frameworks, random_array, to_array
from wingrad.bench.method import Case, Contender, SelfTimed, Trial
from wingrad.bench.options import Options

_SIDE = 4
_CALLS = 200

# Each of these means the same on NumPy arrays, which give the answer to check.
_SMALL_OPS: dict[str, Callable[[Any, Any], Any]] = {
    "x + y": lambda x, y: x + y,
    "x * 2": lambda x, y: x * 2,
    "x @ y": lambda x, y: x @ y,
    "x.sum()": lambda x, y: x.sum(),
    "x.reshape(-1)": lambda x, y: x.reshape(-1),
    "x[1]": lambda x, y: x[1],
}


def cases(options: Options) -> Iterator[Case]:
    # Wingrad loads its layers on first use, and PyTorch at once, so both ways are timed.
    for name, modules in (("the package", "{0}"), ("with nn and optim", "{0}.nn, {0}.optim")):
        yield Case("import", name, partial(_prepare_import, modules, options))
    for name, op in _SMALL_OPS.items():
        yield Case("small op", name, partial(_prepare_op, op, False, options))
    yield Case("small op", "x + y, taped", partial(_prepare_op, _SMALL_OPS["x + y"], True, options))


def _one_of_each(options: Options) -> list[Framework]:
    """Memory order plays no part here."""
    return [framework for framework in frameworks(options) if framework.channels_last]


def _prepare_import(modules: str, options: Options) -> Trial:
    contenders = [
        SelfTimed(
            framework.runtime, partial(_import_seconds, modules.format(framework.api.__name__))
        )
        for framework in _one_of_each(options)
    ]
    return Trial(contenders, expected=None)


def _import_seconds(modules: str) -> float:
    """Timed in the child, to leave out the interpreter's start and its exit."""
    code = f"from time import perf_counter as now; t = now(); import {modules}; print(now() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def _prepare_op(op: Callable[[Any, Any], Any], taped: bool, options: Options) -> Trial:
    arrays = random_array(2, _SIDE, _SIDE)
    contenders = []
    for framework in _one_of_each(options):
        run = partial(op, *(framework.api.tensor(array, requires_grad=taped) for array in arrays))
        contenders.append(Contender(framework.runtime, run, read=to_array, calls=_CALLS))
    return Trial(contenders, op(*arrays.astype("float64")))
