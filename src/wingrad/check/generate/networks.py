"""Whole models of the usual kinds, with seeded weights. `width` scales their channels."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from wingrad.check.generate import patterns
from wingrad.check.generate.draft import FLOAT32, Draft, Value
from wingrad.check.generate.patterns import linear, same_conv


def _photos(draft: Draft, batch: int, side: int) -> Value:
    return draft.operand((batch, 3, side, side), FLOAT32, is_fed=True)


def _normed(draft: Draft, x: Value) -> Value:
    channels = x.shape[1:2]
    scale, variance = (draft.positive(channels, x) for _ in range(2))
    bias, mean = (draft.weight(channels, x, 16) for _ in range(2))
    return draft.add("BatchNormalization", x, scale, bias, mean, variance)


def _unit(draft: Draft, x: Value, outputs: int, **how: int) -> Value:
    return draft.add("Relu", _normed(draft, same_conv(draft, x, outputs, **how)))


def _classified(draft: Draft, x: Value) -> Value:
    features = draft.add("Flatten", draft.add("GlobalAveragePool", x))
    weight = draft.weight((10, x.shape[1]), x, x.shape[1])
    return draft.add("Gemm", features, weight, draft.weight([10], x), transB=1)


def resnet(draft: Draft, batch: int, side: int, width: int) -> Value:
    x = _unit(draft, _photos(draft, batch, side), width, kernel=7, stride=2)
    x = draft.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for channels, stride in ((width, 1), (2 * width, 2), (4 * width, 2)):
        skip = x if stride == 1 else _normed(draft, same_conv(draft, x, channels, 1, stride))
        branch = same_conv(draft, _unit(draft, x, channels, stride=stride), channels)
        x = draft.add("Relu", draft.add("Add", _normed(draft, branch), skip))
    return _classified(draft, x)


def mobilenet(draft: Draft, batch: int, side: int, width: int) -> Value:
    x = _unit(draft, _photos(draft, batch, side), width // 2, stride=2)
    for stride in (2, 1, 2):
        wide = draft.add(
            "Clip", _normed(draft, same_conv(draft, x, 3 * width, 1)), min=0.0, max=6.0
        )
        mixed = same_conv(draft, wide, 3 * width, draft.pick(3, 5), stride, groups=3 * width)
        gated = patterns.squeeze_and_excite(draft, draft.add("HardSwish", _normed(draft, mixed)))
        narrow = _normed(draft, same_conv(draft, gated, width, 1))
        x = draft.add("Add", x, narrow) if stride == 1 else narrow
    return _classified(draft, x)


def unet(draft: Draft, batch: int, side: int, width: int) -> Value:
    top = _unit(draft, _photos(draft, batch, side // 8 * 4), width // 2)
    halve = {"kernel_shape": [2, 2], "strides": [2, 2]}
    middle = _unit(draft, draft.add("MaxPool", top, **halve), width)
    bottom = _unit(draft, draft.add("AveragePool", middle, **halve), 2 * width)
    weight = draft.weight((2 * width, width, 2, 2), bottom, 2 * width)
    x = draft.add("Concat", middle, draft.add("ConvTranspose", bottom, weight, **halve), axis=1)
    x = draft.add(
        "Resize",
        _unit(draft, x, width // 2),
        scales=np.array([1, 1, 2, 2], np.float32),
        mode="linear",
    )
    return same_conv(draft, _unit(draft, draft.add("Concat", top, x, axis=1), width // 2), 2, 1)


def _embedded(draft: Draft, batch: int, length: int, width: int) -> Value:
    tokens = draft.give(draft.numbers.integers(0, 50, (batch, length)), is_fed=True)
    return draft.add("Gather", draft.operand((50, width), FLOAT32, is_fed=False), tokens)


def transformer(draft: Draft, batch: int, side: int, width: int) -> Value:
    def normed(x: Value) -> Value:
        shape = x.shape[-1:]
        return draft.add("LayerNormalization", x, draft.positive(shape, x), draft.weight(shape, x))

    x = _embedded(draft, batch, side // 2, 2 * width)
    for _ in range(2):
        x = draft.add("Add", x, patterns.attention(draft, normed(x)))
        hidden = patterns.gelu(draft, linear(draft, normed(x), 4 * width))
        x = draft.add("Add", x, linear(draft, hidden, 2 * width))
    return linear(draft, normed(x), 10)


def tagger(draft: Draft, batch: int, side: int, width: int) -> Value:
    x = draft.add("Transpose", _embedded(draft, batch, side // 4, width), perm=[0, 2, 1])
    x = draft.add("Transpose", draft.add("Relu", same_conv(draft, x, width, 5)), perm=[2, 0, 1])
    weights = [draft.weight((1, 4 * width, width), x, width) for _ in range(2)]
    states = draft.add("LSTM", x, *weights, draft.weight((1, 8 * width), x), hidden_size=width)
    steps = draft.add("Transpose", draft.add("Squeeze", states, axes=[1]), perm=[1, 0, 2])
    return draft.add("LogSoftmax", linear(draft, steps, 10))


NETWORKS: dict[str, Callable[[Draft, int, int, int], Value]] = {
    each.__name__: each for each in (resnet, mobilenet, unet, transformer, tagger)
}
