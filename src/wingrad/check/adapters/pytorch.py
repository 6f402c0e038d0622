"""ONNX's operators as calls of PyTorch: a backend under test, and in float64 the second opinion.

What PyTorch has no counterpart for raises NotImplementedError.
"""

import inspect
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F


def _plain(value: Any) -> Any:
    """A setting, which older opsets give as an attribute and newer ones as an input."""
    return value.tolist() if isinstance(value, torch.Tensor) else value


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise NotImplementedError(f"PyTorch has no {what}")


def _pad(x: Any, pads: Any, value: Any = 0, axes: Any = None, *, mode: str = "constant") -> Any:
    pads, axes = _plain(pads), _plain(axes) or range(x.ndim)
    for axis, *amounts in zip(axes, pads, pads[len(pads) // 2 :], strict=False):
        if any(amounts):
            rows = x.movedim(axis, -1)
            if mode == "constant":
                rows = F.pad(rows, amounts, value=_plain(value) or 0)
            else:
                name = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
                flat = F.pad(rows.reshape(1, -1, rows.shape[-1]), amounts, name)
                rows = flat.reshape(*rows.shape[:-1], flat.shape[-1])
            x = rows.movedim(-1, axis)
    return x


def _halves(totals: list[int], auto_pad: str) -> list[int]:
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return small + large if auto_pad == "SAME_UPPER" else large + small


class _Window:
    def __init__(self, x: Any, kernel: Any, attrs: dict[str, Any]) -> None:
        self.rank = rank = x.ndim - 2
        _require(1 <= rank <= 3, f"windows of {rank} dimensions")
        self.strides = attrs.get("strides", [1] * rank)
        self.dilations = attrs.get("dilations", [1] * rank)
        self.reach = [d * (k - 1) + 1 for k, d in zip(kernel, self.dilations, strict=True)]
        self.pads, self.auto_pad = attrs.get("pads", [0] * 2 * rank), attrs.get("auto_pad", "")
        if self.auto_pad.startswith("SAME"):
            axes = zip(x.shape[2:], self.strides, self.reach, strict=True)
            self.pads = _halves([max(r - 1 - (n - 1) % s, 0) for n, s, r in axes], self.auto_pad)

    def function(self, name: str) -> Any:
        return getattr(F, f"{name}{self.rank}d")

    def padded(self, x: Any, value: float = 0) -> Any:
        return _pad(x, self.pads, value, range(2, x.ndim))

    def trimmed(self, y: Any, x: Any) -> Any:
        """Without the windows that `ceil_mode` begins on the padding after `x`."""
        axes = zip(x.shape[2:], self.pads, self.strides, strict=False)
        return y[:, :, *(slice(-(-(size + before) // stride)) for size, before, stride in axes)]


def _conv(x: Any, weight: Any, bias: Any = None, *, group: int = 1, **attrs: Any) -> Any:
    window = _Window(x, weight.shape[2:], attrs)
    before, after = window.pads[: window.rank], window.pads[window.rank :]
    x, padding = (x, before) if before == after else (window.padded(x), 0)
    return window.function("conv")(
        x, weight, bias, window.strides, padding, window.dilations, group
    )


def _conv_transpose(x: Any, weight: Any, bias: Any = None, *, group: int = 1, **attrs: Any) -> Any:
    window = _Window(x, weight.shape[2:], attrs)
    _require("output_shape" not in attrs, "output_shape")
    extra = attrs.get("output_padding", [0] * window.rank)
    if window.auto_pad.startswith("SAME"):
        axes = zip(window.reach, window.strides, extra, strict=True)
        window.pads = _halves([r + e - s for r, s, e in axes], window.auto_pad)
    whole = window.function("conv_transpose")(
        x, weight, bias, window.strides, 0, extra, group, window.dilations
    )
    return _pad(whole, [-amount for amount in window.pads], 0, range(2, x.ndim))


def _max_pool(x: Any, *, kernel_shape: Any, ceil_mode: int = 0, **attrs: Any) -> Any:
    window = _Window(x, kernel_shape, attrs)
    padded = window.padded(x, -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min)
    settings = kernel_shape, window.strides, 0, window.dilations, bool(ceil_mode)
    return window.trimmed(window.function("max_pool")(padded, *settings), x)


def _average_pool(x: Any, *, kernel_shape: Any, count_include_pad: int = 0, **attrs: Any) -> Any:
    window = _Window(x, kernel_shape, attrs)
    _require(max(window.dilations) == 1, "dilated average")
    pool = partial(
        window.function("avg_pool"),
        kernel_size=kernel_shape,
        stride=window.strides,
        ceil_mode=bool(attrs.get("ceil_mode")),
    )
    means = pool(window.padded(x))
    shares = 1 if count_include_pad else pool(window.padded(torch.ones_like(x)))
    return window.trimmed(means / shares, x)


def _resize(x: Any, roi: Any = None, scales: Any = None, sizes: Any = None, **attrs: Any) -> Any:
    mode = attrs.pop("mode", "nearest")
    mapping = attrs.pop("coordinate_transformation_mode", "half_pixel")
    rounding = attrs.pop("nearest_mode", "round_prefer_floor")
    sizes, scales = _plain(sizes), _plain(scales)
    _require(attrs.items() <= {"cubic_coeff_a": -0.75, "exclude_outside": 0}.items(), "such filter")
    _require(3 <= x.ndim <= 5 and (sizes or scales)[:2] == (list(x.shape[:2]) if sizes else [1, 1]),
             "resizing of channels")  # fmt: skip
    target = {"size": sizes[2:]} if sizes else {"scale_factor": scales[2:]}
    if mode == "nearest":
        names = {
            ("asymmetric", "floor"): mode,
            ("half_pixel", "round_prefer_ceil"): "nearest-exact",
        }
        _require((mapping, rounding) in names, "such rounding")
        return F.interpolate(x, **target, mode=names[mapping, rounding])
    _require(mapping in ("half_pixel", "pytorch_half_pixel", "align_corners"), "such coordinates")
    _require(mode == "linear" or x.ndim == 4, "cubic filter but in two dimensions")
    name = ("", "bi", "tri")[x.ndim - 3] + mode
    return F.interpolate(x, **target, mode=name, align_corners=mapping == "align_corners")


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(x: Any, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        axes = _plain(axes)
        if not x.ndim or (not axes and noop_with_empty_axes):
            return function(x[None], [0], False).to(x.dtype)
        return function(x, axes or list(range(x.ndim)), bool(keepdims)).to(x.dtype)

    return apply


def _product(x: Any, axes: list[int], keepdims: bool) -> Any:
    x = reduce(lambda x, axis: x.prod(axis, True), axes, x)
    return x if keepdims else x.squeeze(axes)


def _arg(name: str, x: Any, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
    found = getattr(x.flip(axis) if select_last_index else x, name)(axis, bool(keepdims))
    return x.shape[axis] - 1 - found if select_last_index else found


def _over_rows(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(x: Any, *, opset: int, axis: int | None = None) -> Any:
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        return function(_flatten(x, axis=1 if axis is None else axis), 1).reshape(x.shape)

    return apply


def _flatten(x: Any, *, axis: int = 1) -> Any:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _cumsum(x: Any, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Any:
    axis = int(axis)
    sums = (x.flip(axis) if reverse else x).cumsum(axis, dtype=x.dtype)
    sums = _pad(sums, [1, -1], 0, [axis]) if exclusive else sums
    return sums.flip(axis) if reverse else sums


def _top_k(x: Any, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    ordered = x.sort(dim=axis, descending=bool(largest), stable=True)
    return tuple(each.narrow(axis, 0, int(k)) for each in ordered)


def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    starts = _plain(starts)
    axes, steps = _plain(axes) or range(len(starts)), _plain(steps) or [1] * len(starts)
    for start, end, axis, step in zip(starts, _plain(ends), axes, steps, strict=True):
        kept = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        x = x.index_select(axis, torch.tensor(kept, dtype=torch.int64))
    return x


def _split(x: Any, split: Any = None, *, outputs: int, axis: int = 0, num_outputs: int = 0) -> Any:
    return x.split(_plain(split) or -(-x.shape[axis] // outputs), axis)


def _positions(indices: Any, size: int) -> Any:
    return torch.where(indices < 0, indices + size, indices).long()


def _scatter(x: Any, indices: Any, updates: Any, *, axis: int = 0, reduction: str = "none") -> Any:
    indices = _positions(indices, x.shape[axis])
    if reduction == "none":
        return x.scatter(axis, indices, updates)
    name = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}[reduction]
    return x.scatter_reduce(axis, indices, updates, name)


def _depth_to_space(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    x = x if mode == "CRD" else x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, blocksize)


def _gemm(a: Any, b: Any, c: Any = None, **attrs: Any) -> Any:
    a, b = a.T if attrs.get("transA") else a, b.T if attrs.get("transB") else b
    c = a.new_zeros(()) if c is None else c
    return torch.addmm(c, a, b, alpha=attrs.get("alpha", 1), beta=attrs.get("beta", 1))


def _batch_norm(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    var: Any,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0,
) -> Any:
    _require(not (mean.requires_grad or var.requires_grad), "gradient of running statistics")
    return F.batch_norm(x, mean, var, scale, bias, eps=epsilon)


def _layer_norm(
    x: Any, scale: Any, bias: Any = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Any:
    shape = x.shape[axis:]
    _require(scale.ndim <= len(shape), "scale with more axes than are normalised")
    bias = None if bias is None else bias.expand(shape)
    return F.layer_norm(x, shape, scale.expand(shape), bias, epsilon)


def _response_norm(x: Any, *, size: int, alpha: float = 1e-4, **attrs: float) -> Any:
    _require(size % 2, "even window with ONNX's centre")
    return F.local_response_norm(x, size, alpha, attrs.get("beta", 0.75), attrs.get("bias", 1.0))


def _loss(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, target, weight=None, *, ignore_index=-100, reduction="mean": function(
        x, target.long(), weight, ignore_index=ignore_index, reduction=reduction
    )


def _recurrent(
    kind: str, x: Any, w: Any, r: Any, b: Any = None, lengths: Any = None, *state: Any, **attrs: Any
) -> Any:
    order = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}[kind]  # of the gates
    size, direction = attrs.pop("hidden_size"), attrs.pop("direction", "forward")
    resets_late = attrs.pop("linear_before_reset", 0) or kind != "GRU"
    is_plain = lengths is None and len(state) in (0, 1 + (kind == "LSTM")) and not attrs
    _require(is_plain and resets_late, f"such {kind}")
    b = w.new_zeros(len(w), 2 * w.shape[1]) if b is None else b
    arrays = [each for side in range(len(w)) for each in (w[side], r[side], *b[side].chunk(2))]
    gates = [each.unflatten(0, (-1, size))[order].flatten(0, 1) for each in arrays]
    state = state or (x.new_zeros(len(w), x.shape[1], size),) * 2
    layer = {"RNN": torch.rnn_tanh, "GRU": torch.gru, "LSTM": torch.lstm}[kind]
    settings = True, 1, 0.0, True, len(w) == 2, False  # biases, one layer, no dropout, steps first
    flipped = [0] * (direction == "reverse")
    y, *last = layer(x.flip(flipped), state if kind == "LSTM" else state[0], gates, *settings)
    y = y.flip(flipped)
    return y.unflatten(2, (-1, size)).transpose(1, 2), *last


def _grid_sample(x: Any, grid: Any, *, mode: str = "linear", **attrs: Any) -> Any:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    padding, corners = attrs.get("padding_mode", "zeros"), bool(attrs.get("align_corners"))
    return F.grid_sample(x, grid, mode, padding, corners)


def _dtype(kind: int) -> Any:
    return torch.from_numpy(np.zeros(0, onnx.helper.tensor_dtype_to_np_dtype(kind))).dtype


def _spatial(x: Any) -> list[int]:
    return list(range(2, x.ndim))


_SAME_NAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Greater IsNaN
    Less Log MatMul Mul Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh Where"""

# fmt: off
OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.lower()) for name in _SAME_NAME.split()},
    **{name: getattr(F, name.lower()) for name in ("HardSwish", "Mish", "Softsign")},
    **{name: getattr(torch, f"logical_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    **{f"Bitwise{n}": getattr(torch, f"bitwise_{n.lower()}") for n in ("And", "Or", "Xor", "Not")},
    **{kind: partial(_recurrent, kind) for kind in ("RNN", "GRU", "LSTM")},
    "Equal": torch.eq, "GreaterOrEqual": torch.ge, "LessOrEqual": torch.le,
    "Identity": torch.clone, "Dropout": lambda x, ratio=None: x,
    "Softplus": lambda x: F.softplus(x, threshold=40),
    "IsInf": lambda x, *, detect_negative=1, detect_positive=1: (
        x.isneginf() & bool(detect_negative) | x.isposinf() & bool(detect_positive)),
    "LeakyRelu": lambda x, *, alpha=0.01: F.leaky_relu(x, alpha),
    "Elu": lambda x, *, alpha=1.0: F.elu(x, alpha),
    "Celu": lambda x, *, alpha=1.0: F.celu(x, alpha),
    "Selu": lambda x, *, alpha=1.6732632, gamma=1.050701: gamma * F.elu(x, alpha),
    "Gelu": lambda x, *, approximate="none": F.gelu(x, approximate=approximate),
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "ThresholdedRelu": lambda x, *, alpha=1.0: F.threshold(x, alpha, 0),
    "Shrink": lambda x, *, bias=0.0, lambd=0.5: (
        F.hardshrink(x, lambd) - bias * F.hardshrink(x, lambd).sign()).to(x.dtype),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Clip": lambda x, min=None, max=None: x if min is max is None else x.clamp(min, max),
    "Cast": lambda x, *, to: x.to(_dtype(to)),
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Mod": lambda a, b, *, fmod=0: a.fmod(b) if fmod else a.remainder(b),
    "Pow": lambda a, b: a.pow(b).to(a.dtype),
    "BitShift": lambda a, b, *, direction: a << b if direction == "LEFT" else a >> b,
    "Max": lambda *xs: reduce(torch.maximum, xs),
    "Min": lambda *xs: reduce(torch.minimum, xs),
    "Sum": lambda *xs: reduce(torch.add, xs),
    "Mean": lambda *xs: reduce(torch.add, xs) / len(xs),
    "ReduceSum": _reduction(torch.sum), "ReduceMean": _reduction(torch.mean),
    "ReduceMax": _reduction(torch.amax), "ReduceMin": _reduction(torch.amin),
    "ReduceProd": _reduction(_product), "ReduceLogSumExp": _reduction(torch.logsumexp),
    "ReduceL1": _reduction(lambda x, *how: x.abs().sum(*how)),
    "ReduceL2": _reduction(lambda x, *how: torch.linalg.vector_norm(x, 2, *how)),
    "ReduceLogSum": _reduction(lambda x, *how: x.sum(*how).log()),
    "ReduceSumSquare": _reduction(lambda x, *how: x.square().sum(*how)),
    "ArgMax": partial(_arg, "argmax"), "ArgMin": partial(_arg, "argmin"),
    "Softmax": _over_rows(F.softmax), "LogSoftmax": _over_rows(F.log_softmax),
    "Hardmax": _over_rows(
        lambda x, axis: torch.zeros_like(x).scatter(axis, x.argmax(axis, True), 1)),
    "CumSum": _cumsum, "TopK": _top_k, "Gemm": _gemm,
    "Einsum": lambda *xs, equation: torch.einsum(equation, *xs),
    "Conv": _conv, "ConvTranspose": _conv_transpose, "Pad": _pad, "Resize": _resize,
    "MaxPool": _max_pool, "AveragePool": _average_pool, "GridSample": _grid_sample,
    "LpPool": lambda x, *, kernel_shape, p=2, **attrs: (math.prod(kernel_shape) * _average_pool(
        x.abs() ** p, kernel_shape=kernel_shape, count_include_pad=1, **attrs)) ** (1 / p),
    "GlobalAveragePool": lambda x: x.mean(_spatial(x), True),
    "GlobalMaxPool": lambda x: x.amax(_spatial(x), True),
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": lambda x, scale, bias, *, epsilon=1e-5: (
        torch.group_norm(x, x.shape[1], scale, bias, epsilon)),
    "GroupNormalization": lambda x, scale, bias, *, num_groups, epsilon=1e-5: (
        torch.group_norm(x, num_groups, scale, bias, epsilon)),
    "LayerNormalization": _layer_norm, "LRN": _response_norm,
    "LpNormalization": lambda x, *, axis=-1, p=2: F.normalize(
        x, p, axis, eps=torch.finfo(x.dtype).tiny),
    "SoftmaxCrossEntropyLoss": _loss(F.cross_entropy),
    "NegativeLogLikelihoodLoss": _loss(F.nll_loss),
    "Reshape": lambda x, shape, *, allowzero=0: x.reshape(
        [n if n or allowzero else x.shape[axis] for axis, n in enumerate(_plain(shape))]),
    "Flatten": _flatten, "Slice": _slice, "Split": _split, "ScatterElements": _scatter,
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(_plain(axes)),
    "Unsqueeze": lambda x, axes: reduce(
        torch.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in _plain(axes)), x),
    "Transpose": lambda x, *, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
    "Concat": lambda *xs, axis: torch.cat(xs, axis),
    "Expand": lambda x, shape: x.expand(np.broadcast_shapes(x.shape, _plain(shape))),
    "Tile": lambda x, repeats: x.repeat(_plain(repeats)),
    "Gather": lambda x, indices, *, axis=0: x.index_select(
        axis, _positions(indices, x.shape[axis]).flatten()).reshape(
        (*x.shape[:axis], *indices.shape, *x.shape[axis % x.ndim + 1 :])),
    "GatherElements": lambda x, indices, *, axis=0: x.gather(
        axis, _positions(indices, x.shape[axis])),
    "GatherND": lambda x, indices: x[indices.unbind(-1)],
    "ScatterND": lambda x, indices, updates: x.index_put(indices.unbind(-1), updates),
    "Trilu": lambda x, k=0, *, upper=1: x.triu(int(k)) if upper else x.tril(int(k)),
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": lambda x, *, blocksize: F.pixel_unshuffle(x, blocksize).unflatten(
        1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2),
    "Shape": lambda x, *, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "NonZero": lambda x: x.nonzero().T,
}
# fmt: on


def evaluate(node: Any, inputs: list[Any], opset: int) -> list[Any]:
    _require(not node.domain and node.op_type in OPERATORS, node.op_type)
    function = OPERATORS[node.op_type]
    attrs = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    attrs = {name: x.decode() if isinstance(x, bytes) else x for name, x in attrs.items()}
    if not inspect.isbuiltin(function):
        signature, extras = (
            inspect.signature(function),
            {"opset": opset, "outputs": len(node.output)},
        )
        attrs |= {name: extras[name] for name in extras.keys() & signature.parameters.keys()}
        try:
            signature.bind(*inputs, **attrs)
        except TypeError as error:
            raise NotImplementedError(f"PyTorch has no such {node.op_type}: {error}") from None
    results = function(*inputs, **attrs)
    results = list(results) if isinstance(results, tuple) else [results]
    _require(len(results) >= len(node.output), f"further results of {node.op_type}")
    return results


class PyTorch:
    def __init__(self, model: Any) -> None:
        self.graph = model.graph
        self.opset = next(each.version for each in model.opset_import if not each.domain)
        arrays = {each.name: onnx.numpy_helper.to_array(each) for each in self.graph.initializer}
        self.constants = {name: torch.tensor(array) for name, array in arrays.items()}
        self.names = [each.name for each in self.graph.input if each.name not in arrays]

    @classmethod
    def prepare(cls, model: Any) -> "PyTorch":
        return cls(model)

    @staticmethod
    def run_node(node: Any, inputs: list[Any], opset: int) -> list[Any]:
        torch.set_num_threads(1)  # idle threads spin, and would slow the runtime under test
        given = [None if x is None else torch.tensor(np.array(x)) for x in inputs]
        return [y.detach().numpy() for y in evaluate(node, given, opset)]

    def forward(self, inputs: list[Any]) -> list[Any]:
        values = self.constants | dict(zip(self.names, inputs, strict=True))
        for node in self.graph.node:
            given = [values[name] if name else None for name in node.input]
            values.update(zip(node.output, evaluate(node, given, self.opset), strict=False))
        return [values[each.name] for each in self.graph.output]

    def run(self, inputs: list[Any]) -> list[Any]:
        with torch.no_grad():
            return [y.numpy() for y in self.forward(list(map(torch.tensor, inputs)))]

    @classmethod
    def gradients(cls, model: Any, inputs: list[Any], weights: list[Any]) -> list[Any]:
        leaves = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in inputs]
        pairs = zip(cls(model).forward(leaves), weights, strict=True)
        if terms := [(y * torch.tensor(weight)).sum() for y, weight in pairs if y.requires_grad]:
            sum(terms[1:], terms[0]).backward()
        return [(torch.zeros_like(x) if x.grad is None else x.grad).numpy() for x in leaves]
