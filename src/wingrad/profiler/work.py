"""The arithmetic and the memory traffic of one call of an op, from its shapes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from math import log2, prod
from typing import Any, NamedTuple

from wingrad.core.device import Device
from wingrad.core.op import Op, Plan
from wingrad.core.spec import Spec
from wingrad.ops.attention import Band
from wingrad.ops.joining import VIEWS
from wingrad.ops.movement import RESHAPE
from wingrad.ops.recurrent import Cells, Operands
from wingrad.winograd.tiles import COMPILED_TILES

_TILES = {str(tile): tile for tile in COMPILED_TILES}

# FLOPs for each element of an op's largest tensor, where that is not 1. They are rough, and need
# be no better: at a few for each byte, memory binds first. A function such as exp counts as one.
_FLOPS = {
    **dict.fromkeys(("arange", "barrier", "cast", "cat", "clone"), 0),
    **dict.fromkeys(("full", "index", "one_hot", "pad", "reinterpret", "reshape"), 0),
    **dict.fromkeys(("slice_put", "transfer", "unslice"), 0),
    **dict.fromkeys(
        ("batch_norm", "affine", "batch_statistics", "channel_affine", "channel_sums"), 3
    ),
    **dict.fromkeys(("log_softmax", "sgd_update", "softmax"), 5),
    **dict.fromkeys(("batch_norm_training", "group_norm", "layer_norm"), 7),
    **dict.fromkeys(("log_softmax_grad", "softmax_grad"), 4),
    **dict.fromkeys(("group_norm_grad", "layer_norm_grad"), 12),
    "adam_update": 14,
    "moving_average": 3,
    "complex_product": 3,
}

# The same for a matrix, times the smaller of its two sizes: the textbook counts, rounded.
_CUBIC_FLOPS = {
    **dict.fromkeys(("cholesky", "det", "eigenvalues", "slogdet", "solve", "solve_triangular"), 1),
    **dict.fromkeys(("cofactors", "qr", "singular_values"), 3),
    "eigh": 9,
    **dict.fromkeys(("matrix_exp", "pseudo_inverse", "svd"), 20),
}


class Signature(NamedTuple):
    op: Op
    specs: Sequence[Spec]
    attrs: dict[str, Any]
    plan: Plan


class Work(NamedTuple):
    """What one call does. A multiply-add is two FLOPs."""

    op: str
    inputs: tuple[Spec, ...]
    output: Spec  # the first
    algorithm: str = ""
    flops: int = 0  # nominal: those of the direct algorithm
    executed_flops: int = 0
    bytes: int = 0  # each input read once, and each output written once

    @property
    def device(self) -> Device:
        return self.output.device

    def elsewhere(self, algorithm: str) -> Work:
        """For a call that left its work to other ops, or had none."""
        return Work(self.op, self.inputs, self.output, algorithm)


def work_of(signature: Signature, is_native: bool = False) -> Work:
    """`is_native`: a graph has launched it, which eager mode may leave to NumPy."""
    op, specs, attrs, (results, kernel) = signature
    outputs = results if isinstance(results, list) else [results]
    algorithm = getattr(kernel, "algorithm", None) or ("" if kernel or is_native else "numpy")
    work = Work(op.name, tuple(specs), outputs[0], algorithm, bytes=bytes_of([*specs, *outputs]))
    kind, size = re.sub("^(fused|integer|quantized)_", "", op.name), prod(outputs[0].shape)
    if op in VIEWS and op is not RESHAPE and not is_native:
        return work.elsewhere("view")
    if kind in ("gated_conv", "normed_conv"):
        return _convolution(work, "conv", None)
    if kind in ("conv", "conv_transpose", "conv_weight_grad"):
        return _convolution(work, kind, getattr(kernel, "multiplications", None))
    if kind == "depthwise":  # for each input pixel, an expansion uses each of its weights once
        pixels = prod(specs[0].shape) // specs[0].shape[1]
        expansion = pixels * prod(specs[3].shape) if specs[3:] else 0
        flops = 2 * (size * prod(specs[1].shape[2:]) + expansion)
    elif kind == "elementwise":
        flops = len(attrs["formula"].steps) * max(prod(spec.shape) for spec in (*specs, *outputs))
    elif kind == "channel_sums" and "formula" in attrs:
        flops = (_FLOPS["affine"] + len(attrs["formula"].steps) + _FLOPS[kind]) * size
    elif kind == "matmul":
        flops = 2 * size * specs[0].shape[-1]
    elif kind in ("attention", "attention_grad"):
        flops = _attention(specs, outputs[0], kind == "attention_grad", attrs["band"])
    elif kind in ("recurrent", "recurrent_grad"):
        flops = _recurrent(specs, attrs["cells"], is_forward=kind == "recurrent")
    elif kind == "recurrent_step":
        flops = _recurrent(specs, (attrs["cell"],), is_forward=True)
    elif kind in _CUBIC_FLOPS:
        largest = max(prod(spec.shape) for spec in (*specs, *outputs))
        flops = _CUBIC_FLOPS[kind] * largest * min(specs[0].shape[-2:])
    elif kind.endswith("fourier"):  # 5 n log2(n) for n complex samples, and half for real ones
        length = attrs.get("length") or specs[0].shape[-1 if kind == "real_fourier" else -2]
        flops = int(2.5 * size * log2(length))
    elif kind in ("avg_pool", "max_pool"):
        flops = size * prod(attrs["window"].kernel)
    else:
        flops = _FLOPS.get(kind, 1) * max(prod(spec.shape) for spec in (*specs, *outputs))
    if kind == "index":  # it reads only what it picks
        work = work._replace(bytes=bytes_of([*specs[1:], *outputs, *outputs]))
    return work._replace(flops=flops, executed_flops=flops)


def bytes_of(specs: Iterable[Spec]) -> int:
    return sum(spec.nbytes for spec in specs)


def _attention(specs: Sequence[Spec], first_output: Spec, is_gradient: bool, band: Band) -> int:
    """The products within the band. What masks hide is not known from shapes, and is counted."""
    result, (_, key, value) = specs[0] if is_gradient else first_output, specs[is_gradient:][:3]
    *batch, queries, width = result.shape
    keys, depth = value.shape[-2], key.shape[-1]
    lowest, highest = -queries if band[0] is None else band[0], keys if band[1] is None else band[1]
    pairs = sum(max(min(i + highest + 1, keys) - max(i + lowest, 0), 0) for i in range(queries))
    return 2 * prod(batch) * pairs * (3 * depth + 2 * width if is_gradient else depth + width)


def _recurrent(specs: Sequence[Spec], cells: Cells, is_forward: bool) -> int:
    """The products with the state, and going forward also that with the input."""
    w = Operands(specs[1 if is_forward else 3 :], cells).weights[0]
    matrices = filter(None, (w.hidden, w.extra, w.input if is_forward else None))
    return 2 * len(cells) * prod(specs[0].shape[:-1]) * sum(prod(each.shape) for each in matrices)


def _convolution(work: Work, kind: str, executed: int | None) -> Work:
    """Winograd's algorithm executes the products of its tiles, on weights that are larger."""
    first, second, result = work.inputs[0].shape, work.inputs[1].shape, work.output.shape
    # `y` is the convolution's output or its gradient, and the tiles cover `tiled`.
    y, weight, tiled = {
        "conv": (result, second, result),
        "conv_transpose": (first, second, result),
        "conv_weight_grad": (second, result, second),
    }[kind]
    nominal = prod(y) * prod(weight[1:])
    if tile := _TILES.get(work.algorithm):
        height, width = prod(tiled[2:-1]), tiled[-1]
        if weight[-1] == 1:  # a column is tiled as a row
            height, width = width, height
        products = y[0] * tile.needed_for(height, width) * tile.points * prod(weight[:2])
        executed = executed or products
        growth = prod(weight) * tile.points // prod(tile.taps) - prod(weight)
        work = work._replace(bytes=work.bytes + growth * work.output.dtype.itemsize)
    return work._replace(flops=2 * nominal, executed_flops=2 * (executed or nominal))
