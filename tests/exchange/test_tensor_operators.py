"""Arithmetic, movement, indexing and control flow, in older opsets too, against ONNX Runtime."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import wingrad as wg

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def single(operator, opset, x, *constants, outputs=1, **attrs):
    """A model of one node, with `x` as its input and the other inputs as initialisers."""
    names = ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, ["x", *names], results, **attrs)],
        operator,
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        list(map(helper.make_empty_tensor_value_info, results)),
        [
            numpy_helper.from_array(np.asarray(c), n)
            for c, n in zip(constants, names, strict=True)
            if n
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9), x


def parsed(text, opset=17):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> {text}')


def assert_agrees(model, *inputs):
    """Both as an optimised graph and eagerly."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    expected = session.run(
        None, {v.name: x for v, x in zip(model.graph.input, inputs, strict=True)}
    )
    eager = wg.onnx.load(model)(*inputs)
    eager = [each.detach().numpy() for each in (eager if isinstance(eager, tuple) else [eager])]
    for results in (wg.onnx.Backend.prepare(model).run(list(inputs)), eager):
        for result, wanted in zip(results, expected, strict=True):
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-6, strict=True)
            else:
                np.testing.assert_array_equal(result, wanted, strict=True)


X, SIGNED = floats(2, 3, 4), rng.integers(-9, 9, (2, 3, 4), np.int32)
INDEX = rng.integers(-3, 3, (2, 5, 4))
REDUCTIONS = ["Sum", "Mean", "Prod", "Max", "Min", "SumSquare", "L1", "L2", "LogSumExp"]
NODES = [
    single("Clip", 7, X, min=-0.5),
    single("Clip", 10, X, min=-0.5, max=0.1),
    single("Clip", 11, X, None, np.float32(0.2)),
    single("Div", 7, SIGNED, np.int32(-4)),
    single("Mod", 10, SIGNED, np.int32(-4)),
    single("Mod", 10, SIGNED, np.int32(4), fmod=1),
    single("Pow", 12, X, ints(3)),
    single("Pow", 12, np.abs(SIGNED), np.float32(1.5)),
    single("Mean", 8, X, floats(4), floats(3, 1)),
    single("Sign", 9, SIGNED),
    single("Sign", 9, np.float32([np.nan, -2, 0])),
    single("IsInf", 10, np.float32([np.inf, -np.inf, 1]), detect_positive=0),
    single("Cast", 9, X * 9, to=TensorProto.INT8),
    *(single(f"Reduce{name}", 11, X, axes=[-1, 0], keepdims=0) for name in REDUCTIONS),
    *(single(f"Reduce{name}", 7, X) for name in REDUCTIONS),
    *(single(f"Reduce{name}", 18, SIGNED, ints(1)) for name in REDUCTIONS[:-1]),
    single("ArgMax", 12, SIGNED // 5, axis=-1, select_last_index=1),
    single("CumSum", 11, SIGNED, np.int32(-2), exclusive=1, reverse=1),
    single("TopK", 7, X, outputs=2, k=2, axis=1),
    single("TopK", 11, SIGNED // 5, ints(3), outputs=2, largest=0),
    single("Reshape", 7, X, ints(0, -1, 2)),
    single("Flatten", 11, X, axis=3),
    single("Flatten", 11, floats(0, 3, 4), axis=-1),
    single("Squeeze", 11, floats(1, 3, 1), axes=[-1]),
    single("Squeeze", 13, floats(1, 3, 1)),
    single("Unsqueeze", 11, X, axes=[-1, 0, 2]),
    single("Split", 7, X, outputs=2, split=[1, 2], axis=1),
    single("Split", 11, X, outputs=2, axis=-1),
    single("Split", 18, X, outputs=2, num_outputs=2, axis=1),
    single("Slice", 9, X, starts=[1, -3], ends=[2**63 - 1, -1], axes=[0, 2]),
    single("Expand", 8, floats(3, 1), ints(2, 1, 4)),
    single("Tile", 7, X, ints(2, 0, 3)),
    single("Pad", 7, X, pads=[0, 1, -1, 0, 2, 1], value=1.5),
    single("Pad", 11, X, ints(0, 1, -1, 0, 2, 1), mode="reflect"),
    single("Pad", 18, X, ints(-1, 5), None, ints(-1), mode="edge"),
    single("DepthToSpace", 7, floats(2, 8, 2, 3), blocksize=2),
    single("SpaceToDepth", 7, floats(2, 2, 6, 3), blocksize=3),
    single("ReverseSequence", 10, X, ints(2, 3), batch_axis=0, time_axis=1),
    single("Gather", 7, X, INDEX, axis=1),
    single("Gather", 11, X, np.int32(-1), axis=-2),
    single("GatherElements", 11, X, INDEX, axis=1),
    single("GatherND", 12, X, INDEX[..., :2], batch_dims=1),
    single("Scatter", 9, X, INDEX[:, :1], floats(2, 1, 4), axis=1),
    *(
        single("ScatterElements", 18, X, INDEX, floats(2, 5, 4), axis=1, reduction=reduction)
        for reduction in ("add", "mul", "max", "min")
    ),
    single("OneHot", 11, INDEX, np.int64(2), np.float32([-1, 5]), axis=1),
    single("NonZero", 9, SIGNED // 5),
    single("Compress", 11, X, np.array([False, True]), axis=-1),
    single("Unique", 11, SIGNED.astype(np.int64), outputs=4, sorted=0),
    single("Unique", 11, rng.integers(0, 2, (2, 9)), outputs=4, axis=1),
    single("Range", 11, np.array(5), np.int64(2), np.int64(1)),
    single("Range", 11, np.array(1, np.float32), np.float32(-1), np.float32(-0.3)),
    single("Gemm", 7, floats(3, 2), floats(4, 3), floats(1), transA=1, transB=1, alpha=2.0),
    single("Det", 11, floats(3, 5, 5)),
    single("Det", 11, np.float32([[0, 1, 2], [0, 3, 4], [0, 5, 6]])),
]


def operator_name(value):
    return value.graph.name if isinstance(value, onnx.ModelProto) else ""


@pytest.mark.parametrize(("model", "x"), NODES, ids=operator_name)
def test_a_node_agrees_with_onnx_runtime(model, x):
    assert_agrees(model, x)


@pytest.mark.parametrize("seed", range(40))
def test_random_slices_agree_with_onnx_runtime(seed):
    draw = np.random.default_rng(seed)
    starts, ends = draw.integers(-6, 6, (2, 2))
    steps, axes = draw.choice([-2, -1, 1, 3], 2), draw.permutation(3)[:2] - 3
    assert_agrees(*single("Slice", 13, X, starts, ends, axes, steps))


@pytest.mark.parametrize("mode", ["reflect", "wrap", "edge"])
def test_padding_may_be_longer_than_the_input(mode):
    model, x = single("Pad", 19, X, ints(7, 5), None, ints(1), mode=mode)
    expected = np.pad(X, [(0, 0), (7, 5), (0, 0)], mode)
    np.testing.assert_array_equal(wg.onnx.load(model)(x).numpy(), expected)


LOOP = """g (int64 trips, float[2] x) => (float[2] last, float[N, 2] each) {
    go = Constant <value = bool {1}> ()
    limit = Constant <value_float = 20.0> ()
    last, each = Loop (trips, go, x) <body = turn (int64 i, bool on, float[2] a)
        => (bool more, float[2] b, float[2] c) {
        b = Add (a, x)
        c = Mul (b, b)
        top = ReduceMax <keepdims = 0> (b)
        more = Less (top, limit)
    }>
}"""
BRANCH = """g (float[2] x) => (float[2] y) {
    total = ReduceSum <keepdims = 0> (x)
    zero = Constant <value_float = 0.0> ()
    positive = Greater (total, zero)
    y = If (positive) <
        then_branch = a () => (float[2] p) { p = Exp (x) },
        else_branch = b () => (float[2] q) { q = Neg (x) }
    >
}"""
SCAN = """g (float[2, 4] start, float[2, 3, 4] x) => (float[2, 4] last, float[A, B, C] each) {{
    last, each = Scan ({}) <num_scan_inputs = 1, {}, body = turn
        (float[{shape}] a, float[{shape}] item) => (float[{shape}] b, float[{shape}] c) {{
        b = Sub (item, a)
        c = Mul (b, item)
    }}>
}}"""
SEQUENCES = """g (float[2, 3, 4] x) => (float[A, B, C] y, int64 n) {
    back = Constant <value_int = -1> ()
    pieces = SplitToSequence <axis = 1, keepdims = 0> (x)
    last = SequenceAt (pieces, back)
    longer = SequenceInsert (pieces, last, back)
    mapped = SequenceMap (longer, last) <body = f (float[2, 4] a, float[2, 4] b)
        => (float[2, 4] c) { c = Mul (a, b) }>
    shorter = SequenceErase (mapped)
    n = SequenceLength (shorter)
    y = ConcatFromSequence <axis = -1, new_axis = 1> (shorter)
}"""


@pytest.mark.parametrize("trips", [0, 2, 100])
def test_a_loop_ends_by_its_count_or_its_condition(trips):
    assert_agrees(parsed(LOOP), np.array(trips), np.float32([1, 3]))


def test_a_prepared_model_takes_the_branch_of_each_input():
    prepared = wg.onnx.Backend.prepare(parsed(BRANCH))
    np.testing.assert_allclose(prepared.run(np.float32([0, 1]))[0], [1, np.e], rtol=1e-6)
    np.testing.assert_array_equal(prepared.run(np.float32([0, -1]))[0], [0, 1])


def test_scans_agree_with_onnx_runtime():
    backwards = "scan_input_directions = [1], scan_output_directions = [1]"
    attrs = f"scan_input_axes = [1], scan_output_axes = [-1], {backwards}"
    assert_agrees(parsed(SCAN.format("start, x", attrs, shape="2, 4")), floats(2, 4), X)
    batched = SCAN.format('"", start, x', "directions = [1]", shape="4")
    assert_agrees(parsed(batched, opset=8), floats(2, 4), X)


def test_sequences_agree_with_onnx_runtime():
    assert_agrees(parsed(SEQUENCES), X)


@pytest.mark.parametrize("axes", [[1], [0, 2]])
def test_a_spelled_out_log_softmax_agrees_with_onnx_runtime(axes):
    nodes = f"e = Exp (x) s = ReduceSum <axes = {axes}> (e) l = Log (s) y = Sub (x, l)"
    assert_agrees(parsed(f"g (float[2, 3, 4] x) => (float[2, 3, 4] y) {{ {nodes} }}", 11), X)


def test_a_spelled_out_log_softmax_keeps_digits_near_zero_in_eager_mode():
    nodes = "e = Exp (x) s = ReduceSum <axes = [0]> (e) l = Log (s) y = Sub (x, l)"
    model = parsed(f"g (float[2] x) => (float[2] y) {{ {nodes} }}", 11)
    result = wg.onnx.load(model)(np.float32([0, -20]))
    np.testing.assert_allclose(result.numpy(), [-np.exp(-20), -20], 1e-6)


def test_only_a_cast_from_another_type_rounds_to_float16():
    model = parsed("""g (float[1] x) => (float[1] y) {
        h = Cast <to = 10> (x) r = Sqrt (h) same = Cast <to = 10> (r) y = Cast <to = 1> (same)
    }""")
    result = wg.onnx.load(model)(np.float32([2.0001]))
    assert result.item() == pytest.approx(2**0.5, rel=1e-7)


@pytest.mark.parametrize(
    ("operator", "attrs", "mean", "deviation"),
    [
        ("RandomNormalLike", {"mean": 2.0, "scale": 3.0}, 2, 3),
        ("RandomUniformLike", {"low": 1.0, "high": 7.0}, 4, 3**0.5),
        ("Bernoulli", {}, 0.2, 0.4),
        ("Multinomial", {"sample_size": 2}, 0.5, 0.5),
    ],
)
def test_random_operators_draw_from_their_distribution(operator, attrs, mean, deviation):
    x = np.full((10_000, 2), 0.2, np.float32)
    fresh = wg.onnx.Backend.prepare(single(operator, 17, x, **attrs)[0])
    seeded = wg.onnx.Backend.prepare(single(operator, 17, x, seed=0.5, **attrs)[0])
    (values,) = fresh.run(x)
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), rel=0.05)
    assert not np.array_equal(values, fresh.run(x)[0])
    np.testing.assert_array_equal(seeded.run(x)[0], seeded.run(x)[0])


@pytest.mark.parametrize(
    ("model", "twin"),
    [
        (single("Det", 11, floats(2, 4, 4)), torch.linalg.det),
        (single("Gather", 13, X, INDEX, axis=1), lambda x: x[:, torch.tensor(INDEX)]),
        (single("ReduceProd", 13, X, axes=[0, 2], keepdims=0), lambda x: x.prod(2).prod(0)),
        (single("Slice", 13, X, ints(-1), ints(-9), ints(2), ints(-1)), lambda x: x.flip(2)),
    ],
)
def test_gradients_agree_with_pytorch(model, twin):
    model, x = model
    ours, theirs = wg.tensor(x, requires_grad=True), torch.tensor(x, requires_grad=True)
    wg.onnx.load(model)(ours).square().sum().backward()
    twin(theirs).square().sum().backward()
    np.testing.assert_allclose(ours.grad.numpy(), theirs.grad.numpy(), rtol=1e-4, atol=1e-6)


HUGE = 2**40


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (single("Reshape", 13, X, ints(2, 3, 4, 0)), "copies a size"),
        (single("Reshape", 13, X, None), "without its input shape"),
        (single("Reshape", 13, X, np.float32([24])), "expected an integer"),
        (single("Squeeze", 13, X, ints(1)), "must have the size 1"),
        (single("Split", 13, X, outputs=2, axis=1), "must add up to 3"),
        (single("Slice", 13, X, ints(0), ints(1), ints(0), ints(0)), "no step may be 0"),
        (single("Gather", 13, X, ints(2)), "index 2 is out of range"),
        (single("Pad", 13, X, ints(1, 1)), "two entries for each"),
        (single("Pad", 13, X, ints(*[0] * 6), mode="mirror"), "'mirror' is not supported"),
        (single("Pad", 13, X, ints(HUGE, *[0] * 5)), "the limit"),
        (single("Expand", 13, X, ints(HUGE, 1, 1, 1)), "the limit"),
        (single("Tile", 13, X, ints(HUGE, 1, 1)), "the limit"),
        (single("OneHot", 11, INDEX, ints(HUGE), ints(0, 1)), "the limit"),
        (single("Range", 11, np.array(0), np.int64(HUGE), np.int64(1)), "the limit"),
        (single("Range", 11, np.array(0), np.int64(1), np.int64(0)), "steps of 0"),
        (single("Cast", 13, X, to=TensorProto.BFLOAT16), "bfloat16 is not supported"),
        (single("BitCast", 26, X, to=TensorProto.INT64), "another width"),
        (single("SequenceLength", 13, X), "must be a list"),
    ],
)
def test_a_bad_node_is_refused_with_the_cause(model, message):
    model, x = model
    with pytest.raises(wg.WingradError, match=message):
        wg.onnx.load(model)(x)
