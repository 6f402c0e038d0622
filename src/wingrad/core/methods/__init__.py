"""The signatures of the Tensor methods that others supply through `register_method`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from wingrad.core.device import DeviceLike
    from wingrad.core.methods.algebra import AlgebraMethods
    from wingrad.core.methods.arithmetic import ArithmeticMethods
    from wingrad.core.methods.conversions import ConversionMethods
    from wingrad.core.methods.shapes import ShapeMethods
    from wingrad.core.methods.structure import StructureMethods
    from wingrad.core.methods.values import ValueMethods
    from wingrad.core.tensor import Tensor

    class TensorMethods(
        AlgebraMethods,
        ValueMethods,
        ArithmeticMethods,
        ShapeMethods,
        ConversionMethods,
        StructureMethods,
    ):
        # ops/exchange.py
        def __init__(self, *data_or_size: object, device: DeviceLike = None) -> None: ...

        # core/views.py
        def detach(self) -> Tensor: ...
        @property
        def data(self) -> Tensor: ...
        @data.setter
        def data(self, value: Tensor) -> None: ...

        # ops/writes.py
        def _assign(self, value: Tensor, *, may_overlap: bool = False) -> Self: ...

        # core/backward.py
        def backward(
            self,
            gradient: Tensor | None = None,
            retain_graph: bool | None = None,
            create_graph: bool = False,
            inputs: Tensor | Iterable[Tensor] | None = None,
        ) -> None: ...

else:
    from wingrad.core.lazy_methods import LazyMethods as TensorMethods  # noqa: F401
