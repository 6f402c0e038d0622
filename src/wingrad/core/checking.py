"""Running eager ops under a check of their results' specs, before any memory is allocated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from wingrad.core.dispatch import apply_multi
from wingrad.core.mode import Recorder, mode, recording
from wingrad.core.op import Op, plan
from wingrad.core.spec import Spec
from wingrad.core.tensor import Tensor


class _Checked(Recorder):
    """Records nothing. It runs each op at once, unless the check raises."""

    def __init__(self, check: Callable[[Spec], object]) -> None:
        self._check = check

    def record(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        outputs = plan(op, *[x._spec for x in inputs], **attrs).outputs
        for spec in outputs if isinstance(outputs, list) else [outputs]:
            self._check(spec)
        # `apply` tapes what a recorder returns. Small ops have no time for context managers.
        is_taping, mode.grad_enabled, mode.recorder = mode.grad_enabled, False, None
        try:
            return apply_multi(op, *inputs, **attrs)
        finally:
            mode.grad_enabled, mode.recorder = is_taping, self


def checking_results(check: Callable[[Spec], object]) -> AbstractContextManager[None]:
    """For this thread's ops, while no graph is being built."""
    return recording(_Checked(check))
