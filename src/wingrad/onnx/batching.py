"""Running a model that was exported for one sample on a batch of them.

Its shapes, axes and sums may all count on that one sample. So the batch goes through in one piece
only as far as each step is known to keep samples apart, and from there one sample at a time. Until
then, a batched value has the batch on its first axis, where one sample's value has the size 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wingrad.core.dim import known
from wingrad.core.tensor import Tensor
from wingrad.errors import GraphError, ShapeError
from wingrad.onnx.body import Body, ImportedNode
from wingrad.onnx.numbers import integers
from wingrad.onnx.registry import is_standard, microsoft
from wingrad.ops.creation import zeros
from wingrad.ops.joining import cat

_BROADCASTING = frozenset(
    """Abs Add And Cast Div Elu Equal Erf Exp Gelu Greater HardSigmoid HardSwish Identity LeakyRelu
    Less Log Max Mean Min Mul Neg Not Or PRelu Pow Reciprocal Relu Selu Sigmoid Softplus Sqrt Sub
    Sum Tanh Where""".split()  # noqa: SIM905
) | microsoft("QLinearAdd QLinearMul QLinearWhere SkipLayerNormalization")
_LAYERS = frozenset(
    """AveragePool BatchNormalization Clip Conv ConvTranspose DepthToSpace Dropout Gemm
    GlobalAveragePool GlobalMaxPool InstanceNormalization LRN MaxPool
    SpaceToDepth ConvInteger QLinearConv""".split()  # noqa: SIM905
) | microsoft(
    """BiasGelu FastGelu FusedConv FusedGemm Gelu NhwcMaxPool QGemm QLinearAveragePool QLinearConv
    QLinearGlobalAveragePool QLinearLeakyRelu QLinearSigmoid QuickGelu"""
)
_QUANTIZING = {"DequantizeLinear", "QuantizeLinear"} | microsoft("DequantizeLinear QuantizeLinear")
_RESHAPING = frozenset({"Flatten", "Reshape", "Squeeze", "Unsqueeze"})
_RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")


def run_batch(body: Body, inputs: Sequence[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
    """What each sample gives by itself, joined along the first axis."""
    batch = inputs[0].shape[0]
    values, batched = body.start({}, *inputs, *weights), set(body.inputs[: len(inputs)])
    for index, step in enumerate(body.steps):
        if not _run_at_once(step, values, batched, batch):
            if not known(batch):
                raise GraphError(
                    f"the model was made for a batch of one, and its {step} may count on that; "
                    "leave the batch fixed at 1"
                )
            runs = [body.finish(each, index) for each in _samples(values, batched, batch)]
            return [
                cat([_one_row(name, part) for part in parts])
                for name, *parts in zip(body.outputs, *runs, strict=True)
            ]
    return [
        values[name] if name in batched else _repeated(_one_row(name, values[name]), batch)
        for name in body.outputs
    ]


def _samples(values: dict[str, Any], batched: set[str], batch: int) -> list[dict[str, Any]]:
    rows = {name: value.split(1) for name, value in values.items() if name in batched}
    return [values | {name: each[i] for name, each in rows.items()} for i in range(batch)]


def _one_row(name: str, output: Tensor) -> Tensor:
    if output.shape[:1] != (1,):
        raise ShapeError(
            f"the model was made for a batch of one, and its output {name!r} of the shape "
            f"{output.shape} has no axis for a batch; give it one sample at a time"
        )
    return output


def _repeated(row: Tensor, batch: int) -> Tensor:
    return row.expand(batch, *row.shape[1:])


def _run_at_once(step: ImportedNode, values: dict[str, Any], batched: set[str], batch: int) -> bool:
    """Run the step on the whole batch, or return False and leave everything as it is."""
    if batched.isdisjoint(step.reads):
        if step.operator.startswith(_RANDOM) or step.subgraphs or not is_standard(step):
            return False  # each sample may draw numbers of its own
        step.run(values)
        return True
    if not is_standard(step):
        return False
    inputs = [values.get(name) for name in step.inputs]
    flags = [name in batched for name in step.inputs]
    if step.operator in ("Shape", "Size"):
        step.store(values, _on_one_sample(step, inputs))
        return True
    if step.operator in _RESHAPING and not any(flags[1:]):
        shape = _on_one_sample(step, inputs).shape
        if shape[:1] != (1,):
            return False
        step.store(values, values[step.inputs[0]].reshape(batch, *shape[1:]))
    elif _keeps_samples_apart(step, inputs, flags):
        step.run(values)
    else:
        return False
    batched.update(filter(None, step.outputs))
    return True


def _on_one_sample(step: ImportedNode, inputs: list[Any]) -> Any:
    """For a step whose result's shape, or whose result, follows from the first input's shape."""
    first, *others = inputs
    return step.call([zeros(()).expand(1, *first.shape[1:]), *others])


def _keeps_samples_apart(step: ImportedNode, inputs: list[Any], flags: list[bool]) -> bool:
    """`flags` says which of the inputs are batched."""
    operator, attrs = step.operator, step.attrs
    if operator in _BROADCASTING:
        ndim = max(x.ndim for x in inputs if x is not None)
        return all(
            x.ndim == ndim if is_batched else x is None or x.ndim < ndim or x.shape[0] == 1
            for x, is_batched in zip(inputs, flags, strict=True)
        )
    if operator == "Concat":
        return all(flags) and attrs["axis"] not in (0, -inputs[0].ndim)
    if operator in microsoft("QLinearConcat"):
        return flags == [False, False, *[True, False, False] * (len(flags) // 3)] and attrs[
            "axis"
        ] not in (0, -inputs[2].ndim)
    if any(flags[1:]) or step.subgraphs:
        return False
    first_axis = {0, -inputs[0].ndim}
    if operator in ("LogSoftmax", "Softmax"):
        return attrs.get("axis", -1) not in first_axis
    if operator.startswith("Reduce"):
        axes = integers(inputs[1] if inputs[1:] else None, attrs.get("axes", ()))
        return bool(axes) and first_axis.isdisjoint(axes)
    if operator == "MatMul":
        return bool(inputs[0].ndim >= 2 >= inputs[1].ndim)
    if operator == "QLinearMatMul":
        return bool(inputs[0].ndim >= 2 >= inputs[3].ndim) and inputs[1].numel() == 1
    if operator in _QUANTIZING:  # one sample's scales cannot differ along the first axis
        return not attrs.get("block_size")
    if operator == "Transpose":
        return bool(attrs.get("perm", ())[:1] == (0,))
    has_one_result = not any(step.outputs[1:]) or operator == "Dropout"
    mixes = attrs.get("transA") or attrs.get("training_mode")
    return operator in _LAYERS and has_one_result and not mixes
