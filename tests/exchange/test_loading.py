"""What `load` makes of a file, good or bad, and what the module does with its inputs."""

import copy
import pickle

import numpy as np
import onnx
import pytest
from exchange.exported import runner, signature
from onnx import TensorProto, helper, numpy_helper, parser
from ops.recorders import assert_close

import wingrad as wg
from wingrad import nn, optim
from wingrad.errors import ArgumentError, DTypeError, FileError, GraphError, ShapeError

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
RANDOM = np.random.default_rng(0)


def parsed(ports, nodes, opset=18, **initialisers):
    """A model from ONNX's text form. A tuple stands for random weights of that shape."""
    header = f'<ir_version: 8, opset_import: ["": {opset}, "other": 1]>'
    model = parser.parse_model(f"{header} model {ports} {{ {nodes} }}")
    for name, value in initialisers.items():
        array = noise(*value) if isinstance(value, tuple) else np.array(value)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def linear():
    return parsed("(float[n, 3] x) => (float[n, 2] y)", "y = MatMul(x, w)", w=(3, 2))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    return tmp_path / "model" / "model.onnx"


def save_with_external_data(path, location="w.bin"):
    model = linear()
    [tensor] = model.graph.initializer
    weight = numpy_helper.to_array(tensor)
    (path.parent / "w.bin").write_bytes(weight.tobytes())
    onnx.external_data_helper.set_external_data(tensor, str(location))
    tensor.ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    return weight


def test_a_file_that_is_cut_off_anywhere_is_refused(path):
    model = linear()
    del model.opset_import[1:]
    content = model.SerializeToString()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(FileError, match=r"model\.onnx: .*cut off"):
            wg.onnx.load(path)


def test_what_is_no_model_is_refused_with_the_cause(path):
    with pytest.raises(FileError, match="No such file"):
        wg.onnx.load(path)
    with pytest.raises(FileError, match="directory"):
        wg.onnx.load(path.parent)
    path.write_bytes(POINTER)
    with pytest.raises(FileError, match="git lfs pull"):
        wg.onnx.load(path)


@pytest.mark.parametrize("name", [b"MatMul", b"image", b"scores"])
def test_a_name_that_is_not_text_is_refused(name, path):
    model = parsed("(float[3] image) => (float scores)", "scores = MatMul(image, w)", w=(3,))
    path.write_bytes(model.SerializeToString().replace(name, b"\xff" + name[1:]))
    with pytest.raises(FileError, match="damaged"):
        wg.onnx.load(path)


def test_external_data_is_found_beside_the_model(path):
    weight = save_with_external_data(path)
    assert wg.onnx.load(path).w.tolist() == weight.tolist()


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"1234", "cut off"), (POINTER, "LFS")]
)
def test_bad_external_data_is_refused(content, cause, path):
    save_with_external_data(path, "bad.bin")
    if content:
        (path.parent / "bad.bin").write_bytes(content)
    with pytest.raises(FileError, match=f"bad.bin.*{cause}"):
        wg.onnx.load(path)


def test_external_data_outside_the_folder_is_refused(path, tmp_path):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(bytes(24))
    (path.parent / "link.bin").symlink_to(outside)
    for location in ("../outside.bin", outside, "link.bin"):
        save_with_external_data(path, location)
        with pytest.raises(FileError, match="outside the model's folder"):
            wg.onnx.load(path)


def test_external_data_may_be_linked_as_in_the_hubs_cache(tmp_path):
    path = tmp_path / "snapshots" / "main" / "model.onnx"
    path.parent.mkdir(parents=True)
    weight = save_with_external_data(path)
    (tmp_path / "blobs").mkdir()
    data = path.parent / "w.bin"
    data.symlink_to(data.rename(tmp_path / "blobs" / "0a"))
    assert wg.onnx.load(path).w.tolist() == weight.tolist()


def test_external_data_may_be_among_the_blobs_that_repositories_share(tmp_path):
    path = tmp_path / "models--someone--tiny" / "snapshots" / "main" / "onnx" / "model.onnx"
    own, shared = path.parents[3] / "blobs" / "0a", tmp_path / "blobs" / "1b" / "1b2c"
    for each in (path, own, shared):
        each.parent.mkdir(parents=True)
    weight = save_with_external_data(path)
    (path.parent / "w.bin").rename(shared)
    own.symlink_to("../../blobs/1b/1b2c")
    (path.parent / "w.bin").symlink_to("../../../blobs/0a")
    assert wg.onnx.load(path).w.tolist() == weight.tolist()
    (tmp_path / "token").write_bytes(bytes(24))
    (path.parent / "link.bin").symlink_to(tmp_path / "token")
    for location in (shared, "../../../../blobs/1b/1b2c", "../../../blobs/0a", "link.bin"):
        save_with_external_data(path, location)
        with pytest.raises(FileError, match="outside the model's folder"):
            wg.onnx.load(path)


@pytest.mark.parametrize("kind", ["BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E5M2"])
@pytest.mark.parametrize("place", ["initialiser", "node", "external"])
def test_a_type_that_numpy_lacks_is_never_read_as_its_bits(kind, place, path):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind))
    tensor = numpy_helper.from_array(np.array([1, 2], dtype), "w")
    model = parsed("(float[2] x) => (float[2] y)", "v = Cast<to = 1>(w) y = Mul(x, v)")
    if place == "node":
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=tensor))
    else:
        model.graph.initializer.append(tensor)
    onnx.save(model, path, save_as_external_data=place == "external", size_threshold=0)
    assert wg.onnx.load(path)(np.ones(2, np.float32)).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("kind", "nodes"),
    [
        ("BFLOAT16", "y = CastLike(x, w)"),
        ("BFLOAT16", "y = Cast<to = 16>(x)"),
        ("INT4", "y = Identity(w)"),
        ("INT2", "y = Cast<to = 1>(w)"),
    ],
)
def test_computing_in_such_a_type_is_refused(kind, nodes):
    model = parsed("(float[2] x) => (float[2] y)", nodes)
    model.graph.initializer.append(helper.make_tensor("w", getattr(TensorProto, kind), [2], [1, 0]))
    with pytest.raises(wg.WingradError, match=kind.lower()):
        wg.onnx.load(model)(noise(2))


@pytest.mark.parametrize(
    ("dims", "cause"), [([1 << 20, 1 << 20], "limit"), ([-1, 2], "damaged"), ([4, 2], "values")]
)
def test_a_tensor_with_a_false_shape_is_refused(dims, cause):
    model = linear()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(wg.WingradError, match=f"'w'.*{cause}"):
        wg.onnx.load(model)


@pytest.mark.parametrize("node", ["ConstantOfShape(s)", "Expand(x, s)", "Tile(x, s)"])
def test_a_huge_result_is_refused_before_it_is_allocated(node):
    model = parsed("(float[1, 1] x) => (float[a, b] y)", f"y = {node}", s=[1 << 20] * 2)
    with pytest.raises(ShapeError, match=r"limit .* 4 GiB"):
        wg.onnx.load(model)(noise(1, 1))


HUGE = [
    "y = Add(a, b)",
    "y = Sum(a, a, b)",
    "c = Less(a, a) y = Where(c, a, b)",
    "y = MatMul(a, b)",
    "y = Gemm(a, b)",
    'y = Einsum<equation = "ij,jk->ik">(a, b)',
    "c = Cast<to = 2>(a) d = Cast<to = 2>(b) y = MatMulInteger(c, d)",
    "c = Expand(a, most) y = Cast<to = 11>(c)",
    "c = Expand(a, most) y = Concat<axis = 1>(c, c)",
    "y = LayerNormalization(a, b)",
]


@pytest.mark.parametrize("wrap", [lambda model: model, wg.function], ids=["eager", "traced"])
@pytest.mark.parametrize("are_stored", [False, True])
@pytest.mark.parametrize("nodes", HUGE)
def test_any_op_is_held_to_the_size_limit(nodes, are_stored, wrap):
    given = {"a": noise(200_000, 1), "b": noise(1, 200_000)}
    ports = "" if are_stored else "float[200000, 1] a, float[1, 200000] b"
    stored = {"most": [200_000, 5000]} | (given if are_stored else {})
    model = wg.onnx.load(parsed(f"({ports}) => (float[] y)", nodes, **stored))
    with pytest.raises(ShapeError, match=r"limit .* 4 GiB"):
        wrap(model)(*() if are_stored else map(wg.tensor, given.values()))


def test_one_error_lists_all_that_is_unsupported():
    nodes = "a = other.Thing(x) b = other.Thing(a) c = Unheard(b) y = Relu<slope = 2>(c)"
    with pytest.raises(FileError) as caught:
        wg.onnx.load(parsed("(float[1] x) => (float[1] y)", nodes))
    assert str(caught.value).splitlines()[1:-1] == [
        "  Relu (opset 18, with the attribute slope): 1 node",
        "  Unheard (opset 18): 1 node",
        "  other.Thing (opset 1): 2 nodes",
    ]


def test_inputs_go_by_position_or_name_and_are_checked():
    model = linear()
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, (3, 2)))
    module, x = wg.onnx.load(model), noise(4, 3)
    for result in (module(x), module(x=wg.tensor(x)), module(x.astype(np.float64))):
        assert_close(result.detach().numpy(), x @ module.w.detach().numpy(), 1e-6)
    with pytest.raises(ArgumentError, match="'x': float32"):
        module(image=x)
    with pytest.raises(ShapeError, match=r"\(4, 2\)"):
        module(x[:, :2])
    with pytest.raises(DTypeError, match="cannot take float32"):
        wg.onnx.load(parsed("(int64[n, 3] x) => (int64[n, 3] y)", "y = Neg(x)"))(x)


def test_an_imported_model_is_pickled_with_its_branches():
    nodes = """s = Add(x, w) t = ReduceSum<keepdims=0>(s) p = Greater(t, zero)
        y = If(p) <then_branch = a () => (float[n, 3] u) { u = Tanh(s) },
                   else_branch = b () => (float[n, 3] v) { v = Mish(s) }>"""
    ports = "(float[n, 3] x) => (float[n, 3] y)"
    module = wg.onnx.load(parsed(ports, nodes, w=(3,), zero=np.float32(0)))
    twin = pickle.loads(pickle.dumps(module))
    for x in (wg.full((2, 3), 5.0), wg.full((2, 3), -5.0)):
        assert wg.equal(twin(x), module(x))


def test_an_imported_model_trains_like_the_original_and_its_copy_stays(path):
    original = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(12, 2))
    x = wg.randn(5, 2, 4, 4)
    wg.onnx.export(original.eval(), (x[:1],), path)
    imported = wg.onnx.load(path)
    twin, before = copy.deepcopy(imported), imported(x).tolist()
    for model in (original, imported):
        optim.SGD(model.parameters(), lr=0.1).minimize(model(x).square().mean())
    assert wg.allclose(imported(x), original(x), atol=1e-5)
    assert twin(x).tolist() == before != imported(x).tolist()
    wg.save(imported.state_dict(), path.with_suffix(".safetensors"))
    twin.load_state_dict(wg.load(path.with_suffix(".safetensors")))
    assert twin(x).tolist() == imported(x).tolist()


SETTINGS = {"zero": [0], "one": [1], "row": [1, -1], "flat": [-1], "w": (3, 3), "tall": (3, 1, 3)}
KEEP_SAMPLES_APART = [
    "a = Reshape(x, row) y = Softmax(a)",
    "a = MatMul(x, w) b = Transpose<perm = [0, 2, 1]>(a) y = Concat<axis = -1>(x, b)",
    "a = ReduceMean(x, one) y = Sub(x, a)",
    "a = Shape(x) b = Flatten(x) y = Reshape(b, a)",
    "y = Reshape(w, row)",
]
COUNT_ON_ONE_SAMPLE = [
    "a = ReduceMean(x) y = Sub(x, a)",
    "a = Relu(x) b = ReduceMax(a, zero) y = Add(a, b)",
    "y = Softmax<axis = -3>(x)",
    "a = Add(x, tall) y = Reshape(a, row)",
    "a = ReduceSum<keepdims = 0>(x, one) y = Mul(x, a)",
    "a = Reshape(x, flat) b = Softmax(a) y = Unsqueeze(b, zero)",
    "a = Flatten(x) y = Gemm<transB = 1>(a, a)",
    "a = Transpose(x) b = Flatten<axis = 0>(a) y = Relu(b)",
]


def for_one_sample(nodes, path):
    onnx.save(parsed("(float[1, 3, 3] x) => (float[] y)", nodes, **SETTINGS), path)
    x, original = noise(3, 3, 3), runner(path, check=False)
    return wg.onnx.load(path), x, np.concatenate([original(row[None])[0] for row in x])


@pytest.mark.parametrize("nodes", KEEP_SAMPLES_APART + COUNT_ON_ONE_SAMPLE)
def test_a_model_for_one_sample_gives_each_of_a_batch_its_own_result(nodes, path):
    model, x, expected = for_one_sample(nodes, path)
    with wg.no_grad():
        for run in (model, wg.function(model)):
            assert_close(run(x).numpy(), expected, 1e-6)


@pytest.mark.parametrize("nodes", KEEP_SAMPLES_APART)
def test_its_batch_can_be_freed_if_samples_stay_apart(nodes, path):
    model, x, expected = for_one_sample(nodes, path)
    path.unlink()
    wg.onnx.export(model, (x[:1],), path, dynamic_batch=True)
    assert_close(runner(path)(x)[0], expected, 1e-6)


@pytest.mark.parametrize("nodes", COUNT_ON_ONE_SAMPLE)
def test_its_batch_cannot_be_freed_otherwise(nodes, path):
    model, x, _ = for_one_sample(nodes, path)
    path.unlink()
    with pytest.raises(GraphError, match="made for a batch of one"):
        wg.onnx.export(model, (x[:1],), path, dynamic_batch=True)


def test_a_batch_is_refused_where_it_has_no_meaning():
    with pytest.raises(ShapeError, match="no axis for a batch"):
        wg.onnx.load(parsed("(float[1, 3] x) => (float[3, 1] y)", "y = Transpose(x)"))(noise(2, 3))
    with pytest.raises(ShapeError, match="fixes its first size"):
        wg.onnx.load(parsed("(float[4, 3] x) => (float[4, 3] y)", "y = Relu(x)"))(noise(2, 3))


@pytest.mark.filterwarnings("error")
def test_a_resize_to_another_tensors_size_stays_dynamic(path):
    nodes = """s = Shape(like) y = Resize<
        coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , , s)"""
    onnx.save(parsed("(float[1, 1, a] x, float[1, 1, b] like) => (float[1, 1, b] y)", nodes), path)
    original, model = runner(path, check=False), wg.onnx.load(path)
    path.unlink()
    wg.onnx.export(model, (noise(1, 1, 2), noise(1, 1, 4)), path)
    assert signature(path)[0] == {"x": (1, 1, "a"), "like": (1, 1, "b")}
    exported = runner(path)
    for old, new in np.ndindex(30, 30):
        inputs = noise(1, 1, old + 1), noise(1, 1, new + 1)
        assert exported(*inputs)[0].tolist() == original(*inputs)[0].tolist()


def test_the_backend_takes_lists_dicts_and_single_nodes():
    model, x = linear(), noise(4, 3)
    prepared = wg.onnx.Backend.prepare(model)
    expected = x @ numpy_helper.to_array(model.graph.initializer[0])
    for result in (prepared.run([x])[0], prepared.run({"x": x})["y"], prepared.run(x).y):
        assert_close(result, expected, 1e-6)
    [doubled] = wg.onnx.Backend.run_node(helper.make_node("Add", ["x", "x"], ["y"]), [x, x])
    assert doubled.tolist() == (x + x).tolist()
    assert wg.onnx.Backend.supports_device("CUDA") == wg.cuda.is_available()
    assert not wg.onnx.Backend.supports_device("TPU")
