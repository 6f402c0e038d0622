"""What `wg.onnx.export` takes, what it writes and what it refuses."""

from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from exchange.exported import runner, signature
from ops.recorders import assert_close

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn, optim


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def small_cnn():
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Dropout()]
    model = nn.Sequential(*layers, nn.Linear(16, 5))
    model(wg.randn(8, 3, 4, 4) * 3 + 1)  # moves the statistics
    return model


@pytest.mark.parametrize("wrap", [lambda model: model, wg.function], ids=["module", "traced"])
def test_a_module_is_exported_in_eval_mode_and_left_as_it_was(wrap, path):
    model, x = small_cnn(), wg.randn(2, 3, 4, 4)
    model[2].eval()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    wg.manual_seed(1)
    wg.onnx.export(wrap(model), (x,), path, dynamic_batch=True)
    drawn = wg.rand(3)
    wg.manual_seed(1)
    assert wg.equal(drawn, wg.rand(3))
    assert [layer.training for layer in model] == [True, True, False, True, True, True]
    assert all(wg.equal(value, before[name]) for name, value in model.state_dict().items())
    x = wg.randn(5, 3, 4, 4)
    assert_close(runner(path)(x)[0], model.eval()(x).detach().numpy(), 1e-5)


def test_the_file_is_plain_and_says_what_made_it(path):
    model = small_cnn()
    wg.onnx.export(model, wg.randn(2, 3, 4, 4), path, dynamic_batch=True)
    proto = onnx.load(path)
    assert operators(path) == ["Conv", "BatchNormalization", "Relu", "Reshape", "Gemm"]
    assert signature(path) == [{"input": ("batch", 3, 4, 4)}, {"output": ("batch", 5)}]
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in proto.graph.initializer}
    for name, value in model.state_dict().items():
        assert "num_batches" in name or np.array_equal(stored[name], value.numpy())
    assert (proto.ir_version, [each.version for each in proto.opset_import]) == (8, [18])
    assert (proto.producer_name, proto.producer_version) == ("wingrad", wg.__version__)
    assert {each.key: each.value for each in proto.metadata_props} == {"wingrad.format": "1"}


def test_tied_weights_are_stored_once(path):
    model = nn.Sequential(nn.Embedding(7, 3), nn.Linear(3, 7, bias=False))
    model[1].weight = model[0].weight
    tokens = wg.tensor([[1, 6, 2]])
    wg.onnx.export(model, (tokens,), path, dynamic_axes={"input": {0: "batch", 1: "length"}})
    assert [t.name for t in onnx.load(path).graph.initializer if t.dims == [7, 3]] == ["0.weight"]
    tokens = wg.randint(7, (3, 5))
    assert_close(runner(path)(tokens)[0], model(tokens).detach().numpy(), 1e-5)


def test_a_product_that_is_read_twice_is_computed_once(path):
    layer, x = nn.Linear(3, 2), wg.randn(4, 3)

    def function(x):
        product = x @ layer.weight.T
        return product + layer.bias, product

    wg.onnx.export(function, (x,), path)
    assert operators(path) == ["Gemm", "Add"]


def test_the_batch_is_not_frozen(path):
    wg.onnx.export(lambda x: x.reshape(x.shape[0], -1), wg.ones(2, 3, 4), path, dynamic_batch=True)
    assert runner(path)(wg.ones(5, 3, 4))[0].shape == (5, 12)
    assert runner(path)(wg.ones(0, 3, 4))[0].shape == (0, 12)


def test_a_resize_to_one_entry_takes_the_middle(path):
    x = wg.tensor([[[0.0, 2, 4, 6]]])
    wg.onnx.export(lambda x: F.interpolate(x, 1, mode="linear"), (x,), path)
    assert runner(path)(x)[0].tolist() == [[[3]]]


def test_inputs_are_named_after_parameters_and_outputs_after_keys(path):
    def function(image, gain, extras):
        scaled = image * gain + extras["shift"]
        return {"scaled": scaled, "again": scaled, "none": None, "image": image}

    args = (wg.ones(2, 3), 2.0, {"shift": np.ones(3, np.float32), "unused": wg.ones(2)})
    wg.onnx.export(function, args, path, dynamic_batch=True)
    inputs, outputs = signature(path)
    assert inputs == {"image": ("batch", 3), "extras_1": (3,), "extras_2": ("batch",)}
    assert list(outputs) == ["scaled", "again", "image_1"]
    results = runner(path)(wg.ones(1, 3), wg.ones(3), wg.ones(1))
    assert [result.tolist() for result in results] == [[[3] * 3], [[3] * 3], [[1] * 3]]


def test_given_names_come_first(path):
    pair, x = namedtuple("Pair", "total rest"), wg.ones(2)
    names = {"input_names": ["größe"], "output_names": ["sum"]}
    wg.onnx.export(lambda a, b: pair(a + b, a - b), (x, x), path, **names)
    assert list(map(list, signature(path))) == [["größe", "b"], ["sum", "rest"]]
    assert runner(path)(x * 5, x)[1].tolist() == [4, 4]  # one example stood for two inputs


def test_an_example_may_be_the_longest_that_fits(path):
    table = wg.arange(6.0)
    wg.onnx.export(lambda x: x + table[: x.shape[0]], wg.ones(6), path, dynamic_batch=True)
    assert runner(path)(wg.ones(2))[0].tolist() == [1, 2]


def test_a_graph_keeps_its_named_sizes_and_present_values(path):
    with wg.Graph() as graph:
        x = wg.placeholder(("rows", 2), name="x")
        target = wg.placeholder(("rows",), name="target")
        count = wg.placeholder((None,), name="count")
        slope = wg.Variable([1.0, 2.0], name="slope")
        y = wg.identity((x * slope).sum(1), name="y")
        step = optim.SGD([slope], lr=0.1).minimize(F.mse_loss(y, target))
        (gradient,) = wg.gradients(y * y, [x])
        ones = wg.ones(count.shape[0] + 1)
    feeds = {x: np.float32([[1, 2], [3, 4], [5, 6]]), count: np.zeros(4, np.float32)}
    with wg.Session(graph) as session:
        session.run(step, {x: [[1, 0]], target: [3]})
        expected = session.run([y, slope, gradient, ones], feeds)
    wg.onnx.export(graph, "y", path)
    assert signature(path) == [{"x": ("rows", 2)}, {"y": ("rows",)}]
    assert "slope" in [each.name for each in onnx.load(path).graph.initializer]
    wg.onnx.export(graph, [y, slope, gradient, ones], path)
    for actual, wanted in zip(runner(path)(*feeds.values()), expected, strict=True):
        assert_close(actual, wanted, 1e-5)
    with pytest.raises(wg.GraphError, match="writes to 'slope"):
        wg.onnx.export(graph, [y, step], path)
    with pytest.raises(wg.GraphError, match="no tensor named 'z'"):
        wg.onnx.export(graph, "z", path)
    with pytest.raises(wg.ArgumentError, match="placeholders"):
        wg.onnx.export(graph, y, path, dynamic_batch=True)


def test_all_that_onnx_cannot_hold_is_listed_at_once(path):
    model, x = small_cnn(), wg.randn(2, 3, 4, 4)
    wg.onnx.export(wg.neg, (x,), path)
    earlier = path.read_bytes()
    with pytest.raises(wg.GraphError) as caught:
        wg.onnx.export(lambda x: model(x).cumprod(0), (x,), path, dynamic_batch=True)
    for part in ("random_uniform", "cumprod along a dynamic", "running_mean", "eval()", __file__):
        assert part in str(caught.value)
    assert path.read_bytes() == earlier
    assert model[1].num_batches_tracked == 1


def test_state_that_a_module_carries_is_refused(path):
    class Accumulator(nn.Module):
        def forward(self, x):
            self.total = self.total + x
            return self.total

    model = Accumulator()
    model.total = before = wg.zeros(2)
    with pytest.raises(wg.GraphError, match="has no state"):
        wg.onnx.export(model, (wg.ones(2),), path)
    assert model.total is before and model.training


def test_randomness_from_python_is_warned_of(path):
    random = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="repeat what this one call computed"):
        wg.onnx.export(lambda x: x * random.random(), (wg.ones(2),), path)


@pytest.mark.parametrize(
    ("function", "options", "error", "match"),
    [
        (lambda x: x.reshape(6), {"dynamic_batch": True}, wg.GraphError, "needs it to be 2"),
        (lambda x: x * len(x), {"dynamic_batch": True}, wg.GraphError, r"x.shape\[0\] for len"),
        (lambda x: x.reshape(5), {"dynamic_batch": True}, wg.ShapeError, "reshape"),
        (lambda x: x if x.sum() > 0 else -x, {}, wg.GraphError, "needs the values"),
        (lambda x: (x, "text"), {}, wg.ArgumentError, "is a str"),
        (lambda x: None, {}, wg.ArgumentError, "no tensor"),
        ("model", {}, wg.ArgumentError, "not a str"),
        (wg.neg, {"input_names": "x"}, wg.ArgumentError, "list of names"),
        (wg.neg, {"output_names": ["a", "b"]}, wg.ArgumentError, "2 names for 1"),
        (wg.neg, {"output_names": ["input"]}, wg.ArgumentError, "named 'input'"),
        (wg.neg, {"dynamic_axes": {"y": [0]}}, wg.ArgumentError, "the inputs are"),
        (wg.neg, {"dynamic_axes": {"input": [2]}}, wg.ArgumentError, "no axis 2"),
        (wg.neg, {"dynamic_axes": {"input": 0}}, wg.ArgumentError, "dynamic_axes"),
        (wg.neg, {"dynamic_axes": {"input": {0: "n", 1: "n"}}}, wg.ShapeError, "both 2 and 3"),
    ],
)
def test_bad_input_is_refused(function, options, error, match, path):
    with pytest.raises(error, match=match):
        wg.onnx.export(function, (wg.ones(2, 3),), path, **options)
    assert not list(path.parent.iterdir())


def test_only_an_export_is_replaced(path):
    x = wg.ones(2)
    wg.onnx.export(wg.neg, (x,), path)
    wg.onnx.export(wg.exp, (x,), path)
    assert operators(path) == ["Exp"]
    theirs = onnx.load(path)
    theirs.producer_name = "wingrad check"
    for content in (b"notes", theirs.SerializeToString()):
        path.write_bytes(content)
        with pytest.raises(wg.FileError, match="will not replace"):
            wg.onnx.export(lambda x: pytest.fail("the model was traced"), (x,), path)
        assert path.read_bytes() == content


THEIRS, THEIR_INPUT = torch.nn.Linear(3, 2).requires_grad_(False), torch.ones(1, 3)


@pytest.mark.parametrize(
    ("model", "example"),
    [
        (THEIRS, THEIR_INPUT),
        (THEIRS, wg.ones(1, 3)),
        (THEIRS.forward, np.ones((1, 3), np.float32)),
        (lambda x: wg.tensor(THEIRS(x).numpy()), THEIR_INPUT),
        (lambda x: THEIRS(THEIR_INPUT), wg.ones(1, 3)),
        (lambda x: wg.tensor(THEIRS(THEIR_INPUT).numpy()), wg.ones(1, 3)),
        (lambda x, y: x + wg.tensor(y["z"].numpy()), (wg.ones(3), {"z": THEIR_INPUT})),
    ],
)
def test_pytorch_is_sent_to_its_own_exporter(model, example, path):
    with pytest.raises(wg.ArgumentError, match=r"torch\.onnx\.export"):
        wg.onnx.export(model, example, path)
    assert not path.exists()


def test_no_example_is_stored_as_a_constant(path):
    layer, x = nn.Linear(3, 2), wg.ones(1, 3)
    with pytest.raises(wg.ArgumentError, match="do not depend"):
        wg.onnx.export(lambda _: layer(x), (x,), path)
    with pytest.raises(wg.ArgumentError, match="do not depend"):
        wg.onnx.export(lambda rows: layer(wg.tensor(rows)), (x.tolist(),), path)
    with pytest.raises(wg.ArgumentError, match=r"inside .*SimpleNamespace"):
        wg.onnx.export(lambda x, more: x + more.y, (x, SimpleNamespace(y=x + 1)), path)


def test_a_model_beyond_the_format_is_refused_before_it_is_copied(path):
    weight = wg.zeros(1).expand(2**29)
    with pytest.raises(wg.GraphError, match=r"2\.00 GiB"):
        wg.onnx.export(lambda x: x * weight, (wg.ones(1),), path)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(wg.FileError, match="no folder"):
        wg.onnx.export(wg.neg, (wg.ones(1),), tmp_path / "absent" / "model.onnx")


@pytest.mark.parametrize("dtype", [wg.float16, wg.float64], ids=str)
def test_other_precisions_are_kept(dtype, path):
    model, x = nn.Linear(3, 2).to(dtype), wg.rand(4, 3).to(dtype)
    wg.onnx.export(model, (x,), path)
    assert_close(runner(path)(x)[0], model(x).detach().numpy(), 1e-5)


def test_an_imported_model_keeps_the_sizes_that_it_left_free(path):
    axes = {"input": {0: "n", 2: "height", 3: "width"}}
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Upsample(scale_factor=2), nn.Flatten())
    wg.onnx.export(model, (wg.ones(1, 1, 4, 5),), path, dynamic_axes=axes, output_names=["y"])
    declared = signature(path)
    wg.onnx.export(wg.onnx.load(path), (wg.ones(1, 1, 4, 5),), path)
    assert signature(path) == declared
    x = wg.randn(3, 1, 7, 6)
    assert_close(runner(path)(x)[0], model(x).detach().numpy(), 1e-5)
