"""Imported convolutions and pools."""

import numpy as np
import pytest
from exchange.one_node import agree, check_gradients, normal, pick, run, sizes

import wingrad as wg


def window(rng, rank):
    kernel = sizes(rng, 2, 3, rank)
    attributes = {"kernel_shape": kernel, "strides": sizes(rng, 1, 2, rank)}
    if rng.random() < 0.4:
        return attributes | {"auto_pad": pick(rng, "VALID", "SAME_UPPER", "SAME_LOWER")}
    return attributes | {"pads": sizes(rng, 0, 1, 2 * rank), "dilations": sizes(rng, 1, 2, rank)}


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("seed", range(24))
def test_convolutions(operator, seed):
    rng, rank = np.random.default_rng(seed), seed % 3 + 1
    attributes, group = window(rng, rank), pick(rng, 1, 2)
    x, weight = normal(rng, 2, 4, *sizes(rng, 5, 8, rank)), (4, 4 // group)
    if operator == "ConvTranspose" and "pads" in attributes:
        attributes["output_padding"] = [int(rng.integers(s)) for s in attributes["strides"]]
    weight, bias = normal(rng, *weight, *attributes["kernel_shape"]) / 4, normal(rng, 4)
    agree(
        operator, pick(rng, 7, 11, 22), x, weight, pick(rng, bias, None), group=group, **attributes
    )


@pytest.mark.parametrize("auto_pad", ["NOTSET", "SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("output_shape", [(7, 8), (9, 6), (10, 9)])
def test_transposed_output_shape(auto_pad, output_shape):
    rng = np.random.default_rng(0)
    inputs = normal(rng, 1, 2, 4, 4), normal(rng, 2, 3, 3, 3), normal(rng, 3)
    agree(
        "ConvTranspose", 11, *inputs, strides=(2, 2), auto_pad=auto_pad, output_shape=output_shape
    )


def test_output_padding_is_computed():
    x, weight = np.float32([[[1, 2]]]), np.ones((1, 1, 3), np.float32)
    (y,) = run("ConvTranspose", 11, x, weight, strides=[2], pads=[1, 1], output_padding=[1])
    assert y.tolist() == [[[1, 3, 2, 2]]]


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("seed", range(24))
def test_pools(operator, seed):
    rng, rank = np.random.default_rng(seed), seed % 3 + 1
    attributes = window(rng, rank) | {"ceil_mode": pick(rng, 0, 1)}
    if operator == "MaxPool":
        attributes |= {"outputs": 2, "storage_order": pick(rng, 0, 1)}
    elif operator == "LpPool":
        attributes["p"] = pick(rng, 1, 2, 3)
    elif seed % 2:
        attributes |= {"count_include_pad": 1, "dilations": [1] * rank}
    agree(operator, 22, normal(rng, 2, 3, *sizes(rng, 5, 8, rank)), **attributes)


@pytest.mark.parametrize("operator", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
@pytest.mark.parametrize("size", [(5,), (4, 3), (2, 3, 4)])
def test_global_pools(operator, size):
    agree(operator, 7, normal(np.random.default_rng(0), 2, 3, *size))


def test_an_average_does_not_count_what_overhangs():
    attributes = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    assert run("AveragePool", 11, np.float32([[[2, 4, 6]]]), **attributes)[0].tolist() == [[[3, 6]]]


def test_an_average_on_which_runtimes_disagree_is_refused():
    attributes = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    with pytest.raises(wg.ArgumentError, match="runtimes disagree"):
        run("AveragePool", 19, np.float32([[[2, 4, 6, 8]]]), dilations=[2], **attributes)


def test_unpooling_restores_the_maxima():
    x, attributes = normal(np.random.default_rng(0), 2, 3, 4, 6), {"kernel_shape": [2, 2]}
    pooled = run("MaxPool", 11, x, outputs=2, strides=[2, 2], **attributes)
    agree("MaxUnpool", 11, *pooled, strides=[2, 2], **attributes)


def test_columns_to_image():
    columns = normal(np.random.default_rng(0), 2, 12, 12)
    attributes = {"pads": [1, 0, 0, 2], "strides": [2, 1], "dilations": [1, 2]}
    agree("Col2Im", 18, columns, np.array([5, 6]), np.array([2, 3]), **attributes)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"strides": [1]}, "strides must be 2 numbers"),
        ({"strides": [0, 1]}, "at least 1"),
        ({"pads": [0, 0, -1, 0]}, "at least 0"),
        ({"auto_pad": "SAME"}, "auto_pad='SAME'"),
        ({"kernel_shape": [2, 2]}, "not that of the weight"),
        ({"pads": [10**6] * 4}, "GiB"),
        ({"group": 0}, "groups"),
    ],
)
def test_bad_attributes(attributes, message):
    x = np.ones((1, 1, 3, 3), np.float32)
    with pytest.raises(wg.WingradError, match=message):
        run("Conv", 11, x, x, **attributes)


def test_gradients():
    random = np.random.default_rng(0).standard_normal
    x, weight = random((2, 2, 5, 4)), random((2, 2, 3, 2))
    check_gradients("Conv", 11, x, weight, random(2), auto_pad="SAME_LOWER", strides=[2, 1])
    check_gradients("ConvTranspose", 11, x, weight, strides=[2, 2], output_shape=[12, 7])
    check_gradients("LpPool", 18, x, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1)
