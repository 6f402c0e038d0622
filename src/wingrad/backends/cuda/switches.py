"""`backends.cuda.matmul`, through which PyTorch's programs allow TF32."""

from __future__ import annotations

from wingrad.core.precision import allows_tf32, set_float32_matmul_precision


class _Matmul:
    __slots__ = ()

    @property
    def allow_tf32(self) -> bool:
        return allows_tf32()

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        if allowed != allows_tf32():
            set_float32_matmul_precision("high" if allowed else "highest")


matmul = _Matmul()
