"""Running a model that was exported for one sample on a batch of them.

Its shapes, axes and sums may all count on that one sample. So a batch goes through in one piece
only if every operator is of a kind that keeps samples apart, and otherwise one sample at a time.
"""

from __future__ import annotations

from wingrad.onnx.body import Body, Step

_KEEP_SAMPLES_APART = frozenset(
    """Add AveragePool BatchNormalization Cast Clip Constant Conv ConvTranspose Div Dropout Elu Gelu
    GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish Identity InstanceNormalization LRN
    LeakyRelu MaxPool Mul PRelu Relu Sigmoid Sub Sum Tanh""".split()  # noqa: SIM905
)
_ALONG_AN_AXIS = frozenset({"Concat", "LogSoftmax", "Softmax"})


def keeps_samples_apart(body: Body) -> bool:
    return all(map(_keeps_samples_apart, body.steps))


def _keeps_samples_apart(step: Step) -> bool:
    axis = step.attrs.get("axis", 1)
    if step.operator == "Gemm":
        return not step.attrs.get("transA")
    if step.operator == "Flatten":
        return bool(axis == 1)
    if step.operator in _ALONG_AN_AXIS:
        return bool(axis > 0 or axis == -1)
    has_one_result = not any(step.outputs[1:]) or step.operator == "Dropout"
    return step.operator in _KEEP_SAMPLES_APART and has_one_result
