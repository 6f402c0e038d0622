"""Which layers run only Wingrad's code, so that a traced function may skip their Python."""

from __future__ import annotations

from collections.abc import Sequence
from inspect import isfunction
from numbers import Number
from typing import Any

from wingrad.core.revision import Revision, Stamp, Watched, methods_of
from wingrad.core.tensor import Tensor

_BOOKKEEPING = {"_non_persistent_buffers_set", "_forward_pre_hooks", "_forward_hooks"}


def is_wingrads(code: object) -> bool:
    home = code.__globals__.get("__name__") if isfunction(code) else getattr(code, "__module__", "")
    return str(home).startswith("wingrad.")


def _is_fixed(setting: object) -> bool:
    """Whether it can neither change in place nor run a user's code. Tensors are read anyway."""
    if isinstance(setting, tuple | frozenset):
        return all(map(_is_fixed, setting))
    if isinstance(setting, Tensor | Number | str | None):
        return True
    # A layer outside the tree, or a method of one, has state that no one watches.
    return is_wingrads(setting) and (isfunction(setting) or not callable(setting))


def _has_own_code(kind: Any) -> bool:
    code = [*(getattr(kind, name) for name in methods_of(kind)), *Watched.patches.values()]
    return kind._is_built_in and all(map(is_wingrads, code))


def _is_plain(layer: Any) -> bool:
    return not (layer._forward_pre_hooks or layer._forward_hooks) and all(
        _is_fixed(value) for name, value in vars(layer).items() if name not in _BOOKKEEPING
    )


def _first_other(layers: Sequence[Any]) -> Any:
    """One that is not built in, or has been changed so that it may do anything."""
    kinds = {kind for kind in set(map(type, layers)) if _has_own_code(kind)}
    return next((each for each in layers if type(each) not in kinds or not _is_plain(each)), None)


class BuiltInTest:
    """Whether a call runs only Wingrad's code, on settings whose changes a `Stamp` sees.

    It looks again only once what decided it has changed.
    """

    def __init__(self) -> None:
        self._known: tuple[Revision, Stamp, bool] | None = None

    def __call__(self, module: Any) -> bool:
        return self.stamp_of(module) is not None

    def stamp_of(self, module: Any) -> Stamp | None:
        """None unless it is built in."""
        if not getattr(type(module), "_is_built_in", False):
            return None
        known = self._known
        if known is None or known[0] is not module._revision or not known[1].holds():
            layers = [*module.modules()]
            other = _first_other(layers)
            # One such layer settles it, whatever happens to the rest.
            stamp = Stamp(layers if other is None else [module, other])
            known = self._known = module._revision, stamp, other is None
        return known[1] if known[2] else None

    def __reduce__(self) -> tuple[Any, ...]:
        return BuiltInTest, ()
