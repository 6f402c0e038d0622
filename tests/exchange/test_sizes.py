"""An imported model is traced once for all its sizes, also where they depend on data."""

import copy
import random

import numpy as np
import onnxruntime
import pytest
from exchange.conformance import cases, judge
from graph.counting import optimisations  # noqa: F401
from onnx import TensorProto, helper, numpy_helper

import wingrad as wg
from wingrad import optim

# ruff: noqa: F811


class Draft:
    """`g.Add(a, b)` adds a node. Numbers, lists and arrays among its inputs become constants."""

    def __init__(self, **inputs):
        self.nodes, self.constants = [], []
        self.inputs = [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()]

    def _name(self, value):
        if not isinstance(value, str):
            name = f"c{len(self.constants)}"
            array = np.array(value, np.float32 if isinstance(value, float) else None)
            self.constants.append(numpy_helper.from_array(array, name))
            return name
        return value

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
            self.nodes.append(
                helper.make_node(operator, map(self._name, inputs), names, **attributes)
            )
            return names[0]

        return add

    def size(self, x, axis):
        return self.Gather(self.Shape(x), [axis])

    def model(self, *outputs):
        ports = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(self.nodes, "sizes", self.inputs, ports, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def floats(*shape):
    return TensorProto.FLOAT, shape


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def runtime(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def check(model, feeds, wrap=wg.function):
    """Returns the traced model."""
    session, fast = runtime(model), wrap(wg.onnx.load(model))
    for each in feeds:
        with wg.no_grad():
            results = fast(**each)
        results = results if isinstance(results, tuple) else [results]
        for ours, theirs in zip(results, session.run(None, each), strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs, 1e-4, 1e-5, strict=True)
    return fast


def traces(fast):
    return len(fast._caller.recordings.latest)


def encoder():
    """As PyTorch exports positions from a table, heads and a scale that comes from a shape."""
    g = Draft(x=floats("batch", "length", 8))
    x = g.Add("x", g.Slice(normal(32, 8), [0], g.size("x", 1), [0]))
    shape = g.Concat(g.size(x, 0), g.size(x, 1), [2, -1], axis=0)
    heads = g.Transpose(g.Reshape(g.MatMul(x, normal(8, 8)), shape), perm=[0, 2, 1, 3])
    scale = g.Sqrt(g.Cast(g.size(heads, 3), to=TensorProto.FLOAT))
    scores = g.Softmax(g.Div(g.MatMul(heads, g.Transpose(heads, perm=[0, 1, 3, 2])), scale))
    wanted = g.Concat(g.size(x, 0), [-1, -1, -1], axis=0)
    wanted = g.Where(g.Equal(wanted, -1), 1, wanted)
    return g.model(g.Mul(g.MatMul(scores, heads), g.Expand(0.5, wanted)))


def test_all_lengths_are_one_trace_and_one_optimisation(optimisations):
    fast = check(encoder(), [{"x": normal(1, n, 8)} for n in (5, 31, 2, 17, 32, 5, 9)])
    assert traces(fast) == len(optimisations) == 1
    shapes = {str(value.spec.shape) for node in optimisations[0].nodes for value in node.outputs}
    assert "(1, 2, length, 4)" in shapes
    assert not {"sizes", "sqrt"} & {node.kind for node in optimisations[0].nodes}


def test_a_failed_guard_makes_another_variant():
    g = Draft(x=floats("n"))
    model = g.model(g.Neg(g.Slice("x", [2], [6])))
    fast = check(model, [{"x": normal(n)} for n in (9, 4, 7, 5, 6, 30, 3, 2, 1, 0, 8)])
    assert traces(fast) <= 4


def test_a_size_that_does_not_fit_is_an_error_with_numbers():
    fast = check(encoder(), [{"x": normal(1, 4, 8)}])
    with pytest.raises(wg.ShapeError, match="33 and 32"), wg.no_grad():
        fast(normal(1, 33, 8))


def test_a_growing_cache_takes_one_trace():
    g = Draft(new=floats(1, "length", 4), past=floats(1, "past", 4), mask=floats(1, "total"))
    keys = g.Concat("past", "new", axis=1)
    scores = g.Add(g.MatMul("new", g.Transpose(keys, perm=[0, 2, 1])), "mask")
    steps = [(3, 0), *((1, past) for past in range(1, 12))]
    feeds = [
        {"new": normal(1, n, 4), "past": normal(1, past, 4), "mask": normal(1, past + n)}
        for n, past in steps
    ]
    assert traces(check(g.model(g.MatMul(g.Softmax(scores), keys), keys), feeds)) == 1


@pytest.mark.parametrize("seed", range(6))
def test_open_sizes_of_one_broadcast_in_attention(seed):
    g = Draft(x=floats("b", "h", "n", 8), k=floats("b", "h", "m", 8), mask=floats(*"pqrs"))
    scores = g.Add(g.Mul(g.MatMul("x", g.Transpose("k", perm=[0, 1, 3, 2])), 0.3), "mask")
    draw, feeds = random.Random(seed), []
    for _ in range(12):
        b, h, n, m = sizes = [draw.choice([1, 1, 2, 5]) for _ in range(4)]
        mask = normal(*(draw.choice([1, size]) for size in sizes))
        feeds.append({"x": normal(b, h, n, 8), "k": normal(b, h, m, 8, seed=1), "mask": mask})
    check(g.model(g.MatMul(g.Softmax(scores), "k"), g.Mul(scores, "mask")), feeds)


@pytest.mark.parametrize("seed", range(6))
def test_open_sizes_of_one_in_images(seed):
    g = Draft(x=floats("n", 16, "h", "w"), other=floats("n", "c", "p", "q"))
    y = g.Relu(g.Add(g.Conv("x", normal(16, 16, 3, 3) / 12, pads=[1] * 4), "other"))
    modes = ("align_corners", "pytorch_half_pixel", "half_pixel", "asymmetric")
    how = {"mode": "linear", "coordinate_transformation_mode": modes[seed % 4]}
    outputs = [g.Resize(y, "", "", g.Shape("other"), **how)]
    outputs += [g.Squeeze(y), g.GlobalAveragePool(y), g.ReduceMax(y, [2]), g.Softmax(y, axis=2)]
    outputs += [g.MaxPool(y, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]), g.Flatten(y)]
    draw, feeds = random.Random(seed), []
    for _ in range(12):
        n, h, w = (draw.choice([1, 1, 2, 7]) for _ in range(3))
        other = normal(n, 16, *(draw.choice([1, size]) for size in (h, w)), seed=1)
        feeds.append({"x": normal(n, 16, h, w), "other": other})
    check(g.model(*outputs), feeds)


def test_an_open_size_may_be_empty_where_that_takes_other_ops():
    g = Draft(x=floats(2, "n"))
    feeds = [{"x": normal(2, n)} for n in (0, 3, 0, 4, 5)]
    assert traces(check(g.model(g.ReduceLogSumExp("x", [1])), feeds)) == 2


def test_one_name_may_stand_for_two_sizes():
    g = Draft(a=floats("n"), b=floats("n"))
    sizes = [(3, 3), (2, 5), (4, 4), (6, 3)]
    feeds = [{"a": normal(m), "b": normal(n, seed=1)} for m, n in sizes]
    assert traces(check(g.model(g.Concat("a", "b", axis=0)), feeds)) == 2


def test_training_through_one_trace(optimisations):
    def train(wrap):
        module = wg.onnx.load(encoder())
        forward, optimizer, found = wrap(module), optim.SGD(module.parameters(), lr=0.1), []
        for length in (5, 9, 3, 20):
            x = wg.tensor(normal(2, length, 8), requires_grad=True)
            optimizer.zero_grad()
            forward(x).square().mean().backward()
            optimizer.step()
            found.append(x.grad)
        return [*found, *(each.detach() for each in module.parameters())]

    for ours, eager in zip(train(wg.function), train(lambda module: module), strict=True):
        np.testing.assert_allclose(ours.numpy(), eager.numpy(), 1e-3, 1e-5, strict=True)
    assert len(optimisations) == 3  # forward, forward with what the gradient reads, and backward


def detector():
    g = Draft(boxes=floats("n", 4), scores=floats("n"), image=floats(1, 3, "h", "w"))
    rows = g.Squeeze(g.NonZero(g.Greater("scores", 0.0)), [0])
    boxes, scores = g.Gather("boxes", rows), g.Gather("scores", rows)
    kept = g.NonMaxSuppression(g.Unsqueeze(boxes, [0]), g.Unsqueeze(scores, [0, 1]), [20], 0.3)
    kept = g.Gather(kept, 2, axis=1)
    best = g.TopK(g.Gather(scores, kept), g.Min(g.Shape(kept), [3]), outputs=2)
    images = g.ConstantOfShape(g.Shape(kept), value=numpy_helper.from_array(np.array([0])))
    pooled = g.RoiAlign("image", g.Gather(boxes, kept), images, output_height=2, output_width=3)
    return g.model(kept, best, pooled, g.Unique(g.Round(scores)))


def detections():
    for seed, count in enumerate((9, 30, 4, 17, 6)):
        corners = np.abs(normal(count, 2, seed=seed)) * 3
        boxes = np.hstack([corners, corners + 1 + np.abs(normal(count, 2)) * 4])
        scores = normal(count, seed=seed) - 10 * (count == 6)  # the last finds nothing
        yield {"boxes": boxes, "scores": scores, "image": normal(1, 3, 9 + seed, 12)}


def test_a_detector_is_one_program(optimisations):
    assert traces(check(detector(), detections())) == len(optimisations) == 1


@pytest.mark.parametrize("how", ["in a user's function", "check_nan", "eager"])
def test_a_detector_runs_in_every_way(how):
    wraps = {
        "in a user's function": lambda model: wg.function(lambda **x: model(*x.values())),
        "check_nan": wg.function(check_nan=True),
        "eager": lambda model: model,
    }
    check(detector(), [*detections()] * 2, wraps[how])


def test_the_gradient_of_boxes_with_their_own_counts_of_samples():
    module = wg.onnx.load(detector())
    fast = wg.function(module)
    for feeds in detections():
        found = []
        for model in (module, fast):
            image, boxes = (wg.tensor(feeds[k], requires_grad=True) for k in ("image", "boxes"))
            loss = model(boxes, feeds["scores"], image)[2].square().sum()
            found.append(wg.autograd.grad(loss, [image, boxes]))
        for eager, traced in zip(*found, strict=True):
            np.testing.assert_allclose(traced.numpy(), eager.numpy(), 1e-3, 1e-4)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("width", [4, 2])
def test_indices_that_are_expanded_from_a_vector(axis, width):
    g = Draft(x=floats(4, 4, 4), rows=(TensorProto.INT64, ["n"]))
    column, shape = [1, 1, 1], [width] * 3
    column[axis], shape[axis] = -1, 1
    indices = g.Expand(g.Reshape("rows", column), shape)
    taken = g.GatherElements("x", indices, axis=axis)
    model = g.model(taken, g.ScatterElements("x", indices, g.Neg(taken), axis=axis))
    feeds = [{"x": normal(4, 4, 4), "rows": np.array(rows)} for rows in ([2, -1], [3, 0, 1], [1])]
    check(model, feeds)
    check(model, feeds, lambda module: module)


def test_shapes_from_data_need_no_variants():
    g = Draft(x=floats(2, 6), shape=(TensorProto.INT64, [2]), end=floats())
    model = g.model(
        g.Reshape("x", "shape"), g.Range(0.5, "end", 0.75), g.Slice("x", [0, 0], "shape")
    )
    given = [([3, 4], 2), ([-1, 2], 0), ([0, -1], 7.3), ([12, 1], -4)]
    feeds = [
        {"x": normal(2, 6), "shape": np.array(shape), "end": np.array(end, np.float32)}
        for shape, end in given
    ]
    assert traces(check(model, feeds)) == 1


@pytest.mark.parametrize("is_whole", [True, False])
def test_axes_from_data_are_checked_at_each_call(is_whole):
    g = Draft(x=floats(2, 3, 4), axes=(TensorProto.INT64, [1]))
    model = g.model(g.ReduceSum("x", g.Abs("axes"), keepdims=0))
    feeds = [{"x": normal(2, 3, 4, seed=i), "axes": np.array([i % 3])} for i in range(12)]
    wrap = wg.function if is_whole else lambda model: wg.function(lambda **x: model(*x.values()))
    assert traces(check(model, feeds, wrap)) == 3


def test_the_size_limit_holds_for_later_calls():
    g = Draft(x=floats("n"), count=(TensorProto.INT64, [1]))
    model = g.model(g.Add(g.Unsqueeze("x", [1]), "x"), g.ConstantOfShape("count"))
    fast = check(model, [{"x": normal(3), "count": np.array([n])} for n in (2, 5, 7)])
    for size, count in [(40_000, 2), (3, 2**40)]:
        with pytest.raises(wg.ShapeError, match="the limit for one tensor"), wg.no_grad():
            fast(x=normal(size), count=np.array([count]))


def random_shape_arithmetic(seed):
    """A chain of operators on a matrix, whose operands come from shapes."""
    rng, g = random.Random(seed), Draft(x=floats("rows", "columns"))
    pick, values = rng.choice, ["x"]

    def count():
        size = g.size(pick(values), pick([0, 1]))
        scaled = g.Cast(g.Mul(g.Cast(size, to=TensorProto.FLOAT), 0.7), to=TensorProto.INT64)
        smallest = g.ReduceMin(g.Shape(pick(values)))
        return pick([size, g.Div(size, 2), g.Mod(size, 3), g.Min(size, 4), scaled, smallest, [1]])

    def position():
        return pick([count(), g.Neg(count()), g.Div(g.Sub(count(), count()), 2), [-2], [2**62]])

    def counted(x, axis):
        steps = g.Range(g.Squeeze(count()), g.Squeeze(g.size(x, 0)), pick([1, 2]))
        return g.Gather(x, steps)

    def chosen(x, axis):
        return g.Compress(x, g.Greater(g.ReduceSum(x, [1 - axis], keepdims=0), 0.1), axis=axis)

    steps = [
        lambda x, axis: g.Slice(x, position(), position(), [axis], [pick([1, 1, 2])]),
        lambda x, axis: g.Slice(x, [0], count(), [axis]),
        lambda x, axis: g.Pad(x, g.Concat(count(), [0], [1], count(), axis=0)),
        lambda x, axis: g.Reshape(x, g.Concat(g.size(x, 1), g.size(x, 0), axis=0), allowzero=1),
        lambda x, axis: g.Concat(x, g.Neg(x), axis=axis),
        lambda x, axis: g.Tile(x, g.Concat([1], g.Min(count(), 2), axis=0)),
        lambda x, axis: g.Add(x, g.Cast(g.Equal(count(), count()), to=TensorProto.FLOAT)),
        lambda x, axis: g.Add(x, g.Expand(g.ReduceSum(x, [axis]), g.Shape(x))),
        lambda x, axis: g.TopK(x, g.Min(count(), g.size(x, axis)), axis=axis, outputs=2),
        lambda x, axis: g.Transpose(x),
        counted,
        chosen,
    ]
    for _ in range(rng.randint(2, 6)):
        values.append(pick(steps)(values[-1], pick([0, 1])))
    return g.model(values[-1], g.Shape(values[-2]))


@pytest.mark.parametrize(
    "seed", [*range(25), *(pytest.param(s, marks=pytest.mark.slow) for s in range(25, 400))]
)
def test_random_shape_arithmetic(seed):
    module = wg.onnx.load(model := random_shape_arithmetic(seed))
    fast, session = wg.function(module), runtime(model)
    for shape in np.random.default_rng(seed).integers(1, 12, (8, 2)).tolist():
        x = normal(*shape)
        with wg.no_grad():
            eager, traced = module(x), fast(x)
        for ours, expected in zip(traced, eager, strict=True):
            np.testing.assert_allclose(ours.numpy(), expected.numpy(), 1e-4, 1e-4, strict=True)
        if eager[0].numel() and eager[1].all():  # ONNX Runtime has its own way with empty tensors
            np.testing.assert_allclose(
                traced[0].numpy(), session.run(None, {"x": x})[0], 1e-4, 1e-4
            )
    assert not fast._need_numbers


@pytest.mark.slow
def test_the_node_tests_pass_with_every_size_left_open():
    wrong = {}
    for case in cases():
        if judge(case)[0] == "pass":
            case = copy.copy(case)
            case.model = copy.deepcopy(case.model)
            for port in case.model.graph.input:
                for size in port.type.tensor_type.shape.dim:
                    size.Clear()
            if (verdict := judge(case))[0] != "pass":
                wrong[case.name] = verdict
    assert wrong == {}


ON_TWO_SHAPES = {
    "rows": lambda g: g.Reshape("a", [-1, 4]),
    "columns": lambda g: g.Reshape("a", [2, -1]),
    "like": lambda g: g.Reshape("a", g.Shape("b"), allowzero=1),
    "expand": lambda g: g.Expand("a", g.Shape("b")),
    "expand fixed": lambda g: g.Expand(normal(2, 3), g.Shape("b")),
    "product": lambda g: g.MatMul("a", "b"),
    "sum": lambda g: g.Add("a", "b"),
    "join": lambda g: g.Concat("a", "b", axis=1),
}


@pytest.mark.parametrize("name", ON_TWO_SHAPES)
@wg.no_grad()
def test_sizes_are_refused_as_in_eager_mode_also_beside_empty_ones(name):
    def outcome(model, *arrays):
        try:
            return (result := model(*arrays)).shape, result.numpy().round(4).tolist()
        except wg.errors.ShapeError:
            return None

    g = Draft(a=floats("n", "m"), b=floats("p", "q"))
    model = wg.onnx.load(g.model(ON_TWO_SHAPES[name](g)))
    for seed in range(4):
        fast = wg.function(model)
        for sizes in np.random.default_rng(seed).integers(4, size=(100, 2, 2)).tolist():
            arrays = [np.ones(shape, np.float32) for shape in sizes]
            assert outcome(fast, *arrays) == outcome(model, *arrays), sizes
