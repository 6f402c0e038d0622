"""Every layer against PyTorch's: values, gradients and state, in training and outside it."""

import re

import numpy as np
import pytest
import torch
from devices import raises_at_once
from nn.twins import assert_same, assert_same_state, compare, copy_state, normal

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import errors, nn

pytestmark = pytest.mark.usefixtures("device")


def layer(name, shape, *args, **kwargs):
    return pytest.param(name, shape, args, kwargs, id=f"{name}{args}{kwargs or ''}{shape}")


IMAGES, SEQUENCES, VOLUMES = (3, 4, 7, 6), (3, 4, 9), (2, 4, 5, 7, 6)
PLAIN = "ReLU ReLU6 LeakyReLU ELU CELU SELU SiLU Mish GELU Sigmoid LogSigmoid Tanh Softplus"
PLAIN += " Hardtanh Hardswish Identity Flatten PReLU"
LAYERS = [
    *(layer(name, IMAGES) for name in PLAIN.split()),
    layer("Hardsigmoid", IMAGES),
    layer("LeakyReLU", IMAGES, 0.3),
    layer("ELU", IMAGES, 0.5),
    layer("CELU", IMAGES, 0.5),
    layer("GELU", IMAGES, "tanh"),
    layer("Softplus", IMAGES, 2.0, 1.0),
    layer("Hardtanh", IMAGES, -0.5, 0.25),
    layer("PReLU", IMAGES, 4),
    layer("Softmax", IMAGES, 1),
    layer("LogSoftmax", IMAGES, -1),
    *(layer("Linear", shape, 5, 3) for shape in [(5,), (2, 5), (2, 3, 5), (0, 5)]),
    layer("Linear", (2, 5), 5, 3, bias=False),
    layer("Conv1d", SEQUENCES, 4, 6, 3, 2, 2, 2, 2),
    layer("Conv1d", (4, 9), 4, 2, 4, padding="same", padding_mode="reflect"),
    layer("Conv2d", IMAGES, 4, 6, (3, 2), (2, 1), (0, 2), (1, 2), 2, False),
    layer("Conv2d", (4, 7, 6), 4, 2, 3),
    layer("Conv2d", (0, 4, 7, 6), 4, 2, 3),
    layer("Conv2d", IMAGES, 4, 2, 3, padding="valid"),
    *(
        layer("Conv2d", IMAGES, 4, 2, (2, 3), padding=padding, dilation=(3, 1), padding_mode=mode)
        for mode in ("zeros", "reflect", "replicate", "circular")
        for padding in ("same", (1, 2))
    ),
    layer("ConvTranspose1d", SEQUENCES, 4, 6, 3, 2, 1, 1, 2),
    layer("ConvTranspose1d", (4, 9), 4, 2, 3, bias=False, dilation=2),
    layer("ConvTranspose2d", IMAGES, 4, 6, (3, 2), (2, 3), (1, 0), (1, 2), 2, True, (2, 1)),
    layer("ConvTranspose2d", (4, 7, 6), 4, 2, 2, 2),
    layer("BatchNorm1d", (5, 4), 4),
    layer("BatchNorm1d", SEQUENCES, 4, 1e-2, 0.3),
    layer("BatchNorm2d", IMAGES, 4),
    layer("BatchNorm2d", IMAGES, 4, momentum=None),
    layer("BatchNorm2d", IMAGES, 4, affine=False),
    layer("BatchNorm2d", IMAGES, 4, bias=False),
    layer("BatchNorm2d", IMAGES, 4, track_running_stats=False),
    layer("InstanceNorm1d", SEQUENCES, 4),
    layer("InstanceNorm1d", (4, 9), 4, affine=True),
    layer("InstanceNorm2d", IMAGES, 4, affine=True, track_running_stats=True),
    layer("InstanceNorm2d", (4, 7, 6), 4, momentum=None, track_running_stats=True),
    layer("GroupNorm", IMAGES, 2, 4),
    layer("GroupNorm", (3, 6), 2, 6, 1e-2, affine=False),
    layer("RMSNorm", SEQUENCES, 9),
    layer("RMSNorm", IMAGES, (7, 6), eps=0.1, elementwise_affine=False),
    layer("LayerNorm", SEQUENCES, 9),
    layer("LayerNorm", IMAGES, (7, 6), bias=False),
    layer("LayerNorm", (9,), [9], elementwise_affine=False),
    layer("MaxPool1d", SEQUENCES, 2),
    layer("MaxPool2d", IMAGES, 3, 2, 1, (1, 2), ceil_mode=True),
    layer("AvgPool1d", SEQUENCES, 3, 2, 1, True, False),
    layer("AvgPool2d", IMAGES, 2),
    layer("AvgPool2d", IMAGES, 3, 2, 1, True, divisor_override=2),
    layer("AdaptiveAvgPool1d", SEQUENCES, 4),
    layer("AdaptiveAvgPool2d", IMAGES, (None, 1)),
    layer("AdaptiveMaxPool1d", SEQUENCES, 4),
    layer("AdaptiveMaxPool2d", IMAGES, 3),
    layer("Flatten", IMAGES, 0, 2),
    layer("Unflatten", IMAGES, 1, (2, 2)),
    layer("PixelShuffle", (2, 8, 3, 5), 2),
    layer("PixelShuffle", (9, 3, 2), 3),
    layer("Upsample", IMAGES, scale_factor=2),
    layer("Upsample", IMAGES, (5, 9), mode="bilinear", align_corners=True),
    layer("ConstantPad1d", SEQUENCES, (1, 2), 3.0),
    layer("ConstantPad2d", IMAGES, 1, -1.0),
    *(
        case
        for kind in ("Zero", "Reflection", "Replication", "Circular")
        for case in (
            layer(f"{kind}Pad1d", SEQUENCES, 2),
            layer(f"{kind}Pad2d", IMAGES, (1, 2, 0, 3)),
            layer(f"{kind}Pad3d", VOLUMES, (1, 2, 0, 3, 2, 1)),
        )
    ),
    *(layer(name, IMAGES, p) for name in ("Dropout", "Dropout2d") for p in (0.0, 1.0)),
    layer("Dropout1d", SEQUENCES, 1.0),
    *(layer("Dropout3d", shape, 1.0) for shape in (VOLUMES, VOLUMES[1:])),
    layer("Conv3d", VOLUMES, 4, 6, (2, 3, 2), (2, 1, 2), (1, 0, 2), (1, 2, 1), 2),
    layer("Conv3d", VOLUMES[1:], 4, 2, 3, padding="same", padding_mode="replicate"),
    layer("ConvTranspose3d", VOLUMES, 4, 6, (3, 2, 1), (2, 3, 1), (1, 0, 0), (1, 2, 0), 2),
    layer("BatchNorm3d", VOLUMES, 4),
    layer("InstanceNorm3d", VOLUMES, 4, affine=True, track_running_stats=True),
    layer("InstanceNorm3d", VOLUMES[1:], 4),
    layer("MaxPool3d", VOLUMES, 3, 2, 1, (1, 2, 1), ceil_mode=True),
    layer("AvgPool3d", VOLUMES[1:], 2),
    layer("AvgPool3d", VOLUMES, 3, 2, 1, True, divisor_override=2),
    layer("AdaptiveAvgPool3d", VOLUMES, (2, None, 1)),
    layer("AdaptiveMaxPool3d", VOLUMES, 3),
    layer("ConstantPad3d", VOLUMES, 1, -1.0),
    *(layer(name, IMAGES) for name in ("Softsign", "Softmax2d", "Tanhshrink", "GLU")),
    *(layer(name, IMAGES, 2) for name in ("Hardshrink", "Softshrink", "Softmin", "ChannelShuffle")),
    *(layer(f"{kind}AlphaDropout", IMAGES, 1.0) for kind in ("", "Feature")),
    *(layer(f"Upsampling{mode}2d", IMAGES, scale_factor=2) for mode in ("Nearest", "Bilinear")),
    layer("Threshold", IMAGES, 0.5, -2.0),
    layer("RReLU", IMAGES, 0.25, 0.25),
    layer("LocalResponseNorm", IMAGES, 2, 0.5),
    layer("LPPool1d", SEQUENCES, 2, 4, 3, True),
    layer("LPPool2d", IMAGES, 4, (2, 3)),
    layer("LPPool3d", VOLUMES, 2, 2, 1),
    layer("PixelUnshuffle", (2, 3, 4, 6), 2),
    layer("Unfold", IMAGES, (2, 3), (2, 1), (1, 2), (1, 2)),
    layer("Fold", (2, 8, 12), (4, 5), 2),
    layer("SyncBatchNorm", IMAGES, 4),
]


def twins(name, *args, **kwargs):
    torch.manual_seed(0)
    ours, theirs = (getattr(library.nn, name)(*args, **kwargs).double() for library in (wg, torch))
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    copy_state(theirs, ours)
    return {wg: ours, torch: theirs}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("name", "shape", "args", "kwargs"), LAYERS)
def test_layer_matches_pytorch(name, shape, args, kwargs):
    modules = twins(name, *args, **kwargs)
    # PyTorch's gradient of Hardsigmoid has its 1/6 in float32.
    tolerance = 1e-7 if name == "Hardsigmoid" else 1e-10
    for seed, training in enumerate([True, True, False]):
        for module in modules.values():
            module.train(training)
        x = 3 * normal(*shape, seed=seed) + 1
        compare(lambda library, x: modules[library](x), x, tolerance=tolerance)
        assert_same_state(*modules.values())
    for ours, theirs in zip(*(module.parameters() for module in modules.values()), strict=True):
        assert_same(ours.grad, theirs.grad, 1e-9)


def test_the_table_has_every_layer():
    others = {"Embedding", "Module", "ModuleDict", "ModuleList", "Parameter", "ParameterList"}
    # Layers for sequences have several inputs, and tests of their own.
    others |= {"GRU", "GRUCell", "LSTM", "LSTMCell", "RNN", "RNNCell", "MultiheadAttention"}
    others |= {"TransformerEncoder", "TransformerEncoderLayer"}
    others |= {"Transformer", "TransformerDecoder", "TransformerDecoderLayer"}
    others |= {"Bilinear", "CosineSimilarity", "EmbeddingBag", "PairwiseDistance"}
    others |= {"Buffer", "DataParallel", "ParameterDict", "RNNBase", "RNNCellBase"}
    layers = {name for name in nn.__all__ if name[0].isupper()}
    layers = {name for name in layers if not re.search("Loss$|^Lazy|^Fractional|Unpool", name)}
    assert layers - others - {"Sequential"} == {case.values[0] for case in LAYERS}


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Linear", (200, 300)),
        ("Conv2d", (20, 300, 3, 1, 0, 1, 2)),
        ("ConvTranspose2d", (20, 300, 3)),
        ("Embedding", (300, 50)),
        ("BatchNorm2d", (3,)),
        ("LayerNorm", (3,)),
        ("PReLU", (3,)),
    ],
)
def test_initial_values_follow_pytorch(name, args):
    wg.manual_seed(0)
    torch.manual_seed(0)
    ours, theirs = (getattr(library.nn, name)(*args).state_dict() for library in (wg, torch))
    for key, expected in theirs.items():
        actual, expected = ours[key].numpy(), expected.numpy()
        assert actual.dtype == expected.dtype
        assert actual.std() == pytest.approx(expected.std(), rel=0.12)
        assert actual.mean() == pytest.approx(expected.mean(), abs=0.3 * float(expected.std()))


@pytest.mark.parametrize("padding_idx", [None, 1, -1])
@pytest.mark.parametrize("indices", [np.array([[1, 4, 1], [0, 4, 2]]), np.array(1, np.int32)])
def test_embedding(padding_idx, indices):
    modules = twins("Embedding", 5, 3, padding_idx)
    compare(lambda library, x: modules[library](x), indices, differentiable=())
    assert_same(modules[wg].weight.grad, modules[torch].weight.grad)


def test_embedding_starts_with_a_zero_padding_row_and_can_be_frozen():
    table = nn.Embedding(3, 2, padding_idx=-1).weight.detach()
    assert (table != 0).tolist() == [[True, True], [True, True], [False, False]]
    frozen = nn.Embedding.from_pretrained(table)
    assert not frozen.weight.requires_grad
    assert frozen(wg.tensor([1])).tolist() == table[1:2].tolist()


@pytest.mark.parametrize("size", [(13, 11), (3, 2, 14, 12)])
def test_output_size_of_a_transposed_convolution(size):
    modules = twins("ConvTranspose2d", 4, 2, 3, 2, 1)
    compare(lambda library, x: modules[library](x, output_size=size), normal(*IMAGES))


def test_padding_lands_on_its_own_axis():
    conv = nn.Conv2d(1, 1, 3, padding=(0, 1), padding_mode="circular")
    assert conv(wg.zeros(1, 1, 4, 6)).shape == (1, 1, 2, 6)


def test_output_padding_is_not_ignored():
    x, weight = wg.tensor([[[1.0, 2.0]]]), wg.ones(1, 1, 3)
    y = F.conv_transpose1d(x, weight, stride=2, padding=1, output_padding=1)
    assert y.tolist() == [[[1, 3, 2, 2]]]


def test_an_empty_batch_leaves_the_running_statistics():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.GroupNorm(2, 4))
    y = model(wg.zeros(0, 3, 8, 8))
    y.sum().backward()
    assert y.shape == (0, 4, 6, 6)
    assert model[1].running_mean.tolist() == [0] * 4
    assert model[1].running_var.tolist() == [1] * 4
    assert not any(parameter.grad.any() for parameter in model.parameters())


def test_a_refused_batch_is_not_counted():
    norm = nn.BatchNorm1d(3)
    with pytest.raises(errors.ShapeError, match="more than 1 value"):
        norm(wg.zeros(1, 3))
    assert norm.num_batches_tracked.item() == 0


@pytest.mark.parametrize(
    ("name", "shape", "shared_axes"),
    [
        ("Dropout", (40, 100), ()),
        ("Dropout1d", (40, 100, 3), (2,)),
        ("Dropout1d", (4000, 3), (1,)),
        ("Dropout2d", (40, 100, 2, 3), (2, 3)),
    ],
)
def test_dropout_drops_its_share_and_keeps_the_mean(name, shape, shared_axes):
    wg.manual_seed(0)
    x = wg.ones(shape, requires_grad=True)
    y = getattr(nn, name)(0.2)(x)
    y.sum().backward()
    values = y.detach().numpy()
    assert set(np.unique(values)) == {0, 1.25}
    assert (values == 0).mean() == pytest.approx(0.2, abs=0.025)
    assert not np.ptp(values, axis=shared_axes).any()
    np.testing.assert_array_equal(x.grad.numpy(), values)


IN_PLACE = "ReLU ReLU6 LeakyReLU ELU CELU SELU SiLU Mish Hardtanh Hardswish"


@pytest.mark.parametrize("name", IN_PLACE.split())
def test_inplace_works_when_the_result_is_ignored(name):
    def call(library, x):
        hidden = x * 3
        getattr(library.nn, name)(inplace=True)(hidden)
        return hidden

    compare(call, normal(4, 5))


def test_inplace_works_on_views():
    def gate(library, x):
        hidden = x * 2
        left, right = hidden[:, :2], hidden[:, 2:]
        return library.nn.functional.relu(left.flatten(1), inplace=True) + right.flatten(1).clone()

    compare(gate, normal(*SEQUENCES))


def test_inplace_on_a_view_reaches_the_base():
    x = wg.tensor([[-1.0, 2.0], [-3.0, 4.0]])
    assert F.relu(x[0], inplace=True).tolist() == [0, 2]
    assert x.tolist() == [[0, 2], [-3, 4]]


def test_inplace_leaves_parameters_alone():
    weight = nn.Parameter(-wg.ones(2, 2))
    for target in (weight, weight[0]):
        with pytest.raises(errors.WriteError):
            F.relu(target, inplace=True)
    assert weight.sum().item() == -4


X = wg.zeros(2, 4, 5, 5)
MISTAKES = [
    (lambda: nn.Linear(3, 2)(X), r"linear of float32\(2, 4, 5, 5\), float32\(2, 3\)"),
    (lambda: nn.Linear(3, 2)(np.zeros(3)), r"wg\.tensor"),
    (lambda: nn.Conv2d(4, 2, 3)(torch.zeros(1, 4, 5, 5)), r"torch\.Tensor"),
    (lambda: nn.Conv2d(3, 2, 3)(X), "channels"),
    (lambda: nn.Conv1d(4, 2, 3)(X), "must have 3 dimensions"),
    (lambda: nn.Conv2d(4, 2, (3, 3, 3)), "kernel_size"),
    (lambda: nn.Conv2d(4, 2, 3, padding=1.0), "padding"),
    (lambda: nn.Conv2d(4, 2, 3, stride=0), "stride"),
    (lambda: nn.Conv2d(4, 2, 3, 2, "same"), "needs stride 1"),
    (lambda: nn.Conv2d(4, 3, 3, groups=2), "groups"),
    (lambda: nn.ConvTranspose2d(4, 2, 3, padding="same"), "padding"),
    (lambda: nn.ConvTranspose2d(4, 2, 3, padding_mode="reflect"), "padding_mode"),
    (lambda: nn.ConvTranspose2d(4, 2, 3, 2)(X, (13, 11)), "from 11 to 12"),
    (lambda: nn.BatchNorm2d(3)(X), "4 channels"),
    (lambda: nn.BatchNorm2d(1, affine=False)(X), "4 channels"),
    (lambda: nn.BatchNorm1d(4)(X), "2 or 3 dimensions"),
    (lambda: nn.GroupNorm(3, 4), "must divide"),
    (lambda: F.group_norm(X, 3), "3 equal groups"),
    (lambda: nn.GroupNorm(1, 1)(X), "4 channels"),
    (lambda: nn.LayerNorm(1, elementwise_affine=False)(X), r"end in the normalised shape \(1,\)"),
    (lambda: nn.InstanceNorm2d(4)(X[..., :1, :1]), "more than 1 value"),
    (lambda: nn.Embedding(3, 2)(wg.tensor([3])), "out of range"),
    (lambda: nn.Embedding(3, 2)(wg.tensor([-1])), "out of range"),
    (lambda: nn.Embedding(3, 2)(wg.tensor([1.0])), "integer"),
    (lambda: nn.Embedding(3, 2, padding_idx=3), "padding_idx"),
    (lambda: nn.Dropout(1.5), "between 0 and 1"),
    (lambda: nn.PixelShuffle(3)(X), "multiple"),
]


@raises_at_once
@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(wg.WingradError, match=message):
        mistake()
