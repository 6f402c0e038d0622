"""Kernels that do the same at each position of their operands, generated from a line of C++."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import TYPE_CHECKING

from wingrad.backends.cuda import layouts
from wingrad.backends.cuda.layouts import Layout
from wingrad.backends.cuda.operands import Parameter, bind, in_step, walked_of
from wingrad.backends.cuda.sources import assemble
from wingrad.backends.cuda.walks import Axis, Walk, walk_over

if TYPE_CHECKING:
    from wingrad.backends.cuda.operands import Operand

_PACK = 4  # elements that a thread takes at once, where they are adjacent
_ALIGNMENT = 16

_TEMPLATE = """
#include "walk.cuh"
#include "{header}"

using T = Wide<{first}>;

WG_KERNEL map({walk} walk, {parameters}) {{
  WG_FOR_EACH(item, walk.count) {{
    Index offsets[{arrays}];
    walk.locate(item, offsets);
    {loads}
    WG_UNROLL for (int lane = 0; lane < {width}; ++lane) {{
      {names}
      {body}
    }}
    {stores}
  }}
}}
"""


def run(body: str, header: str = "functions.cuh", /, **operands: Operand) -> None:
    """Run the statements `body` at each position. `operands.py` says what their names mean.

    Threads follow the memory order of the first operand, and `T` is the type to compute it in.
    """
    gpu, parameters, walked, arguments = bind(operands)
    plain, packed = _walks(parameters, walked)
    is_aligned = not any(
        argument % _ALIGNMENT  # type: ignore[operator]
        for parameter, argument in zip(parameters, arguments, strict=True)
        if parameter.role != "fixed"
    )
    walk, width = (packed, _PACK) if packed and is_aligned else (plain, 1)
    if walk.items:
        source = _source(body, header, parameters, walk.type, width)
        gpu.launch(source, "map", walk.items, walk.words, *arguments)


@lru_cache(maxsize=8192)
def _walks(
    parameters: tuple[Parameter, ...], walked: tuple[Layout, ...]
) -> tuple[Walk, Walk | None]:
    """One element at a time and, where the strides allow it, one pack at a time."""
    shape, strides = in_step(walked)
    plain = walk_over(shape, strides, layouts.order_of(Layout(shape, strides[0])))
    inner, *outer = plain.axes
    can_pack = inner.size % _PACK == 0 and all(
        (parameter.role == "in" and step == 0)
        or (
            parameter.role != "moving"
            and step == 1
            and not any(a.strides[i] % _PACK for a in outer)
        )
        for i, (parameter, step) in enumerate(
            zip(walked_of(parameters), inner.strides, strict=True)
        )
    )
    packs = Axis(inner.size // _PACK, tuple(step * _PACK for step in inner.strides))
    return plain, Walk.of([packs, *outer]) if can_pack else None


@cache
def _source(
    body: str, header: str, parameters: tuple[Parameter, ...], walk: str, width: int
) -> str:
    loads, names, stores = [], [], []
    for i, (name, role, kind) in enumerate(walked_of(parameters)):
        place = f"{name}_start + offsets[{i}]"
        if role == "in":
            loads.append(f"const auto {name}_pack = load<{width}>({place}, walk.strides[{i}][0]);")
            names.append(f"const auto {name} = widen({name}_pack.at[lane]);")
        elif role == "out":
            loads.append(f"Pack<{kind}, {width}> {name}_pack;")
            names.append(f"{kind}& {name} = {name}_pack.at[lane];")
            stores.append(f"store({place}, {name}_pack);")
        else:
            names.append(f"const auto {name} = {place};")
    return assemble(
        _TEMPLATE.format(
            header=header,
            first=parameters[0].type.removesuffix("*"),
            walk=walk,
            parameters=", ".join(parameter.declaration for parameter in parameters),
            arrays=len(names),
            width=width,
            loads="\n    ".join(loads),
            names="\n      ".join(names),
            body=body,
            stores="\n    ".join(stores),
        )
    )
