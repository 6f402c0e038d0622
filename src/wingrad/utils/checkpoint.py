"""Trading computation for memory: activations are computed again, not kept for the gradient."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from wingrad import pytorch
from wingrad.autograd.recomputation import Journal
from wingrad.core.mode import journaling, mode
from wingrad.errors import ArgumentError

__all__ = ["checkpoint", "checkpoint_sequential"]


def checkpoint(
    function: Callable[..., Any],
    /,
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    context_fn: None = None,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, for whose gradient only what it reads from outside is kept.

    The backward pass repeats its ops, and not its Python. So results, gradients, dropout and a
    batch norm's statistics are those of a plain call, and PyTorch's options change nothing.

    ```python
    from wingrad.utils.checkpoint import checkpoint

    blocks = [nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8)) for _ in range(4)]
    x = wg.randn(16, 8)
    for block in blocks:
        x = x + checkpoint(block, x)
    x.sum().backward()
    ```
    """
    if context_fn is not None:
        raise ArgumentError("context_fn is not supported; checkpoint only the parts to be repeated")
    if mode.journal is not None or not mode.grad_enabled:  # an outer checkpoint covers this one
        return function(*args, **kwargs)
    with journaling(journal := Journal()):
        result = function(*args, **kwargs)
    journal.drop_kept()
    return result


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    """Run a sequence of layers in `segments` parts, all but the last under `checkpoint`."""
    functions = list(functions)
    if not 1 <= segments <= len(functions):
        raise ArgumentError(f"segments must be from 1 to {len(functions)}, not {segments}")

    def run(part: slice, x: Any) -> Any:
        return reduce(lambda x, function: function(x), functions[part], x)

    length = len(functions) // segments
    last = length * (segments - 1)
    for start in range(0, last, length):
        input = checkpoint(run, slice(start, start + length), input)
    return run(slice(last, None), input)


pytorch.mirror(__name__)
