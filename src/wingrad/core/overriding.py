"""Methods that PyTorch would call on a subclass, and that have no place in Wingrad's design."""

from __future__ import annotations

from typing import Any, ClassVar

from wingrad.errors import ArgumentError


class RefusesUncalledOverrides:
    """Defining one of `_uncalled` in a subclass raises, as it would otherwise go unnoticed."""

    # A class lists only those that its own counterpart in PyTorch brings.
    _uncalled: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for base in cls.__mro__:
            for name in vars(base).get("_uncalled", ()):
                if hasattr(cls, name):
                    raise ArgumentError(
                        f"{cls.__name__} defines {name}, which PyTorch calls and Wingrad does not; "
                        "move its work into a public method, such as forward or step"
                    )
