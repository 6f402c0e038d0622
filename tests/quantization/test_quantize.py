"""`wg.quantize`, against the float model and against ONNX Runtime."""

import copy
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import wingrad as wg
from wingrad import nn
from wingrad.nn import functional as F
from wingrad.quantization.batches import Batch
from wingrad.quantization.judging import Judge, Score
from wingrad.quantization.network import Network
from wingrad.quantization.search import Calibrated, Report, Target


class Mobile(nn.Module):
    """With each kind of node that carries levels from one convolution to the next."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.expand = nn.Sequential(
            nn.Conv2d(8, 12, 1),
            nn.Hardswish(),
            nn.Conv2d(12, 12, 3, padding=1, groups=12),
            nn.ReLU6(),
        )
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(12, 12, 1), nn.Sigmoid())
        self.project, self.head = nn.Conv2d(12, 8, 1, groups=2), nn.Linear(16, 5)
        self.stem[1].running_mean.normal_(0, 0.3), self.stem[1].running_var.uniform_(0.5, 2)

    def forward(self, x):
        x = self.stem(x)
        wide = self.expand(x)
        y = wg.cat([(x + self.project(wide * self.gate(wide))).relu(), x], 1)
        return self.head(F.adaptive_avg_pool2d(y, 1).flatten(1))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(300, 16), nn.Linear(16, 3, bias=False)
        self.layer = nn.TransformerEncoderLayer(16, 2, 24, activation="gelu", batch_first=True)

    def forward(self, tokens, padding=None):
        return self.head(self.layer(self.words(tokens), src_key_padding_mask=padding)[:, 0])


def noise(*shape, batches=4):
    return [wg.randn(16, *shape) for _ in range(batches)]


def error(found, exact):
    found, exact = (x.detach().numpy() if isinstance(x, wg.Tensor) else x for x in (found, exact))
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


def in_runtime(path, *inputs, optimised=None):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(optimised or "")
    session = onnxruntime.InferenceSession(path, options)
    names = (each.name for each in session.get_inputs())
    return session.run(None, {name: x.numpy() for name, x in zip(names, inputs, strict=True)})[0]


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def test_a_convolutional_model_exports_as_qdq_that_onnx_runtime_fuses(tmp_path):
    model, x, path = Mobile(), wg.randn(7, 3, 10, 12), tmp_path / "int8.onnx"
    before = {name: each.clone() for name, each in model.state_dict().items()}
    small = wg.quantize(model, noise(3, 10, 12))
    assert model.training and not small.training
    assert all(wg.equal(each, before[name]) for name, each in model.state_dict().items())
    assert 0 < error(small(x), model.eval()(x)) < 0.02
    assert error(wg.function(small)(x), small(x)) < 0.003
    wg.onnx.export(small, (x,), path)
    onnx.checker.check_model(path, full_check=True)
    assert operators(path).keys().isdisjoint({"BatchNormalization", "Clip", "Relu"})
    assert error(in_runtime(path, x[:3], optimised=tmp_path / "fused.onnx"), small(x[:3])) < 0.003
    fused = operators(tmp_path / "fused.onnx")
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QGemm"]) == (5, 1, 1)
    assert wg.equal(copy.deepcopy(small)(x), small(x))


def test_a_transformer_takes_batches_of_any_length_with_masks_and_labels(tmp_path):
    def inputs(batch, length):
        return wg.randint(0, 300, (batch, length)), wg.arange(length).expand(batch, -1) > length - 2

    model, path = Encoder().eval(), tmp_path / "int8.onnx"
    small = wg.quantize(model, [(*inputs(16, n), wg.zeros(16).long()) for n in (5, 9, 7)])
    assert Counter(x.operator for x in small.report.layers)["Gather"] == 1
    x = inputs(6, 11)
    assert 0 < error(small(*x), model(*x)) < 0.04
    wg.onnx.export(small, x, path)
    assert error(in_runtime(path, *x), small(*x)) < 0.01
    large = [each for each in onnx.load(path).graph.initializer if np.prod(each.dims) >= 256]
    assert large and {each.data_type for each in large} == {TensorProto.INT8}


@pytest.mark.parametrize("make", [lambda: nn.Linear(64, 16), lambda: nn.Conv1d(64, 16, 1)])
def test_onnx_runtime_cannot_saturate(make, tmp_path):
    """All inputs at 255 meet all weights at their highest level."""
    model, path = nn.Sequential(layer := make(), nn.Tanh()), tmp_path / "int8.onnx"
    nn.init.constant_(layer.weight, 1 / 64)
    x = wg.ones(32, 64, *[3] * (layer.weight.ndim - 2))
    with pytest.warns(UserWarning, match="2 different samples"):
        wg.onnx.export(wg.quantize(model, [x, x * 0.5]), (x,), path)
    assert error(in_runtime(path, x), model(x)) < 0.005
    for full_range, highest in ((False, 64), (True, 127)):
        with pytest.warns(UserWarning, match="1 different sample"):
            wg.onnx.export(wg.quantize(model, [x], full_range=full_range), (x,), path)
        stored = map(numpy_helper.to_array, onnx.load(path).graph.initializer)
        assert max(each.max() for each in stored if each.dtype == np.int8) == highest


@pytest.mark.parametrize("between", [nn.ReLU, nn.Softplus], ids=["equalised", "smoothed"])
def test_an_outlying_channel_does_not_drown_the_others(between):
    model = nn.Sequential(nn.Linear(12, 24), between(), nn.Linear(24, 6, bias=False))
    with wg.no_grad():
        model[0].weight[5] *= 200
        model[2].weight[:, 5] /= 200
    x = wg.randn(64, 12)
    assert error(wg.quantize(model, noise(12, batches=16))(x), model(x)) < 0.08


@pytest.mark.parametrize(
    "options", [{"padding": 2}, {"stride": 2, "dilation": (1, 2), "groups": 2}]
)
def test_a_filter_for_edges_stays_blind_to_flat_areas(options):
    """Rounding each weight to its nearest level would leave an error of 20% and more."""
    conv = nn.Conv2d(4, 6, 5, **options)
    with wg.no_grad():
        conv.weight -= conv.weight.mean((1, 2, 3), keepdim=True)
    flat = [wg.randn(16, 1, 1, 1).expand(16, 4, 24, 24) * 10 for _ in range(3)]
    found, exact = (each(flat[2])[..., 2:-2, 2:-2] for each in (wg.quantize(conv, flat[:2]), conv))
    assert error(found, exact) < 0.15


def test_the_errors_by_layer_add_up_to_the_output_s():
    model = nn.Sequential(
        nn.Linear(20, 40), nn.Tanh(), nn.Linear(40, 40), nn.Tanh(), nn.Linear(40, 9)
    )
    batches = noise(20, batches=16)
    small, x = wg.quantize(model, batches), wg.cat(batches)
    predicted = np.linalg.norm([layer.error for layer in small.report.layers])
    assert predicted == pytest.approx(error(small(x), model(x)), rel=0.2)
    assert sum(layer.share for layer in small.report.layers) == pytest.approx(1)
    assert np.abs((small(x) - model(x)).mean(0).detach().numpy()).max() < 3e-4  # by the biases


class Fragile(nn.Module):
    """`middle` reads a small difference of two large numbers, which 8 bits lose."""

    def __init__(self):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(16, 4), nn.Linear(8, 4), nn.Linear(4, 16)
        self.middle.weight.data = wg.cat([wg.eye(4), -wg.eye(4)], 1)

    def forward(self, x):
        large = 500 * x[:, :4]
        return self.last(self.middle(wg.cat([large + self.first(x), large], 1)))


def test_the_sensitive_layer_stays_float():
    model, x = Fragile(), wg.randn(50, 16)
    assert error(wg.quantize(model, noise(16))(x), model(x)) > 0.3
    small = wg.quantize(model, noise(16), validation=noise(16), metric="similarity")
    assert [layer.is_float for layer in small.report.layers] == [False, True, False]
    assert small.report.met and small.report.score.samples == 32
    assert error(small(x), model(x)) < 0.06


def test_labels_give_accuracy_and_a_missed_target_warns():
    model, batches = Fragile(), noise(16)
    labelled = [(x, model(x).argmax(1)) for x in noise(16)]
    with pytest.warns(UserWarning, match="accuracy drops by .* best model found"):
        small = wg.quantize(model, iter(batches), validation=labelled, max_float=0)
    right = [(small(x).argmax(1) == y).float().mean().item() for x, y in labelled[1::2]]
    assert small.report.met is False
    assert small.report.score[:2] == pytest.approx((100, 100 * np.mean(right)))


def test_dead_filters_and_inputs_keep_their_biases():
    model = nn.Sequential(
        nn.Conv1d(2, 3, 1), nn.ReLU(), nn.Conv1d(3, 4, 1), nn.ReLU(), nn.Conv1d(4, 2, 1)
    )
    with wg.no_grad():
        model[0].weight[0] = 1e-20
        model[0].bias[0] = 1.0
        model[2].bias.fill_(-100)
    x = wg.randn(5, 2, 3)
    assert error(wg.function(wg.quantize(model, noise(2, 3)))(x), model(x)) < 0.01


def test_an_output_without_a_gradient_still_ranks_the_layers():
    model = Fragile()
    small = wg.quantize(lambda x: model(x).argmax(1), noise(16))
    assert np.argmax([layer.error for layer in small.report.layers]) == 1


def test_tensors_that_a_branch_or_the_output_reads_keep_their_names():
    def value(name, *shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    def branch(operator):
        return helper.make_graph(
            [helper.make_node(operator, ["h"], [operator])], "", [], [value(operator, "n", 4, 5)]
        )

    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"]),
        helper.make_node("Relu", ["c"], ["h"]),
        helper.make_node("Conv", ["h", "w"], ["y"]),
        helper.make_node("Conv", ["y", "w"], ["z"]),
        helper.make_node("ReduceSum", ["x"], ["sum"], keepdims=0),
        helper.make_node("IsNaN", ["sum"], ["flag"]),
        helper.make_node(
            "If", ["flag"], ["other"], then_branch=branch("Abs"), else_branch=branch("Neg")
        ),
    ]
    weight = numpy_helper.from_array(wg.randn(4, 4, 1).numpy(), "w")
    ports = [value(name, "n", 4, 5) for name in ("x", "y", "z", "other")]
    model = wg.onnx.load(
        helper.make_model(helper.make_graph(nodes, "", ports[:1], ports[1:], [weight]))
    )
    x = wg.randn(3, 4, 5)
    for found, exact in zip(wg.quantize(model, noise(4, 5))(x), model(x), strict=True):
        assert 0 < error(found, exact) < 0.05


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        (list, {}, "0 samples, too few .* give a few hundred"),
        (lambda: [wg.randn(1, 6)], {}, "1 sample, too few"),
        (lambda: noise(6), {"validation": [wg.full((2, 6), wg.nan)] * 2}, "gives NaN .* take out"),
        (lambda: wg.randn(64, 6), {}, r"not one tensor; write x\.split"),
        (lambda: noise(7), {}, r"cannot take batches like \(16, 7\); give"),
        (lambda: [*noise(6), wg.randn(4, 2, 6)], {}, "differ in their inputs' dimensions"),
        (lambda: [(x, x, x) for x in noise(6)], {}, "takes input, but a batch"),
        (lambda: [{"image": x} for x in noise(6)], {}, "has the keys"),
        (lambda: [torch.zeros(64, 6)], {}, "holds a torch.Tensor"),
        (lambda: [*noise(6), wg.full((2, 6), wg.nan)], {}, "not finite .* take out"),
        (lambda: noise(6), {"max_drop": 2}, "need validation="),
        (lambda: noise(6), {"validation": [], "max_drop": -1}, "from 0 to 100"),
        (lambda: noise(6), {"validation": []}, "two batches or more"),
    ],
)
def test_bad_batches_get_a_remedy(batches, options, message):
    with pytest.raises(wg.WingradError, match=message):
        wg.quantize(nn.Linear(6, 3), batches(), **options)


def test_unfit_models_get_a_remedy():
    with pytest.warns(UserWarning, match="16 samples, so the ranges may be too narrow"):
        small = wg.quantize(nn.Linear(6, 3), noise(6, batches=1))
    for model, message in (
        (small, "already quantised, .* quantise the float model"),
        (nn.ReLU(), "nothing to quantise"),
        (torch.nn.Linear(6, 3), "PyTorch model"),
        ("model.onnx", "wg.onnx.load"),
    ):
        with pytest.raises(wg.ArgumentError, match=message):
            wg.quantize(model, noise(6))


def test_sides_that_vary_alike_in_calibration_may_differ_later():
    conv = nn.Conv2d(2, 3, 1)

    def model(x):
        return conv(x).reshape(-1, 3, x.shape[2] * x.shape[3])

    small, x = (
        wg.quantize(model, [wg.randn(16, 2, side, side) for side in (4, 6)]),
        wg.randn(3, 2, 2, 8),
    )
    assert error(small(x), model(x)) < 0.03


def test_few_samples_leave_room_for_larger_values_but_not_past_a_clamp():
    model = nn.Sequential(nn.Conv1d(1, 1, 1), nn.ReLU6(), nn.Conv1d(1, 1, 1))
    for layer in (model[0], model[2]):
        nn.init.ones_(layer.weight), nn.init.zeros_(layer.bias)
    samples = wg.data.TensorDataset(wg.linspace(0, 5.5, 32).view(32, 1, 1), wg.zeros(32).long())
    small = wg.quantize(model, wg.data.DataLoader(samples, batch_size=10))
    found = small(wg.tensor([5.8, 7.0]).view(2, 1, 1))
    assert found.flatten().tolist() == pytest.approx([5.8, 6.0], abs=0.03)


def test_a_lucky_gain_does_not_pass_for_safety():
    """Ten sure answers change, and the labels happen to favour six of the new ones."""
    chances = np.float32([[0.9, 0.1]] * 1000)
    changed, labels = np.vstack([chances[:10, ::-1], chances[10:]]), np.arange(1000) < 6
    score = Judge(lambda _: [np.log(chances)], "accuracy").score(
        lambda _: [changed], [Batch([chances], labels)]
    )
    assert score == pytest.approx((99.4, 99.6, 0.316, 1000, 0.8), abs=1e-3)
    assert score.likely_bound > 1


def test_a_shortfall_names_the_samples_that_show_it():
    report = Report([], "agreement", Score(100, 100, 0, 50), ((0, Score(100, 98, 0, 50)),), False)
    assert "2 points on the samples that guided" in report.shortfall(Target())


def test_every_output_is_judged_unless_labels_say_what_counts():
    scores, boxes, batches = nn.Linear(6, 3), nn.Linear(6, 4), noise(6)
    columns = [(x, scores(x).argmax(1, keepdim=True)) for x in batches]
    for validation, metric in ((batches, "similarity"), (columns, "accuracy")):
        small = wg.quantize(
            lambda x: (scores(x), boxes(x)), batches, validation=validation, max_drop=50
        )
        assert small.report.metric == metric


def test_an_output_that_changes_its_shape_gets_a_remedy():
    judge, boxes = Judge(lambda inputs: inputs, "similarity"), wg.randn(5, 4).numpy()
    with pytest.warns(UserWarning, match="export the model without its last steps"):
        assert judge.score(lambda _: [boxes[1:]], [Batch([boxes])]).after == 0


def test_a_file_for_a_batch_of_one_calibrates_on_any_batches(tmp_path):
    model, x = nn.Linear(6, 3), wg.randn(70, 6)
    wg.onnx.export(model, (x[:1],), tmp_path / "float.onnx")
    small = wg.quantize(wg.onnx.load(tmp_path / "float.onnx"), x.split(32))
    assert small.inputs[0].shape == (1, 6) and error(small(x[:1]), model(x[:1])) < 0.05


def test_reading_a_shape_rounds_nothing():
    weight = numpy_helper.from_array(wg.randn(4, 3, 1).numpy(), "w")
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"]),
        helper.make_node("Shape", ["c"], ["shape"]),
        helper.make_node("Reshape", ["c", "shape"], ["y"]),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3, 5])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 4, 5])
    model = helper.make_model(helper.make_graph(nodes, "", [x], [y], [weight]))
    network = Calibrated(Network(model), [Batch([x.numpy()]) for x in noise(3, 5)]).quantized()
    assert [x.input[0] for x in network.nodes if x.op_type == "QuantizeLinear"] == ["x"]
