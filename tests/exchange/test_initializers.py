"""Large weights are read past protobuf, and are what protobuf would have given."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import wingrad as wg
from wingrad.onnx import files
from wingrad.onnx.files import read_model_and_weights

RANDOM = np.random.default_rng(0)
STORED = {
    "small": RANDOM.standard_normal((3, 5), np.float32),
    "large": RANDOM.standard_normal((70, 90), np.float32),
    "half": RANDOM.standard_normal(20_000).astype(np.float16),
    "integers": RANDOM.integers(9, size=5000),
    "last": RANDOM.standard_normal((2, 3, 1000), np.float32),
}


@pytest.fixture
def path(tmp_path):
    tensors = [numpy_helper.from_array(array, name) for name, array in STORED.items()]
    nodes = [helper.make_node("Identity", [name], [f"{name} out"]) for name in STORED]
    outputs = [helper.make_tensor_value_info(f"{x.name} out", x.data_type, x.dims) for x in tensors]
    tensors[1].doc_string = "which comes after its data"
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "g", [], outputs, tensors)), tmp_path / "m"
    )
    return tmp_path / "m"


def test_only_large_floats_are_taken_out(path):
    (model, weights), whole = read_model_and_weights(path), onnx.load(path, format="protobuf")
    assert list(weights) == [1, 4]
    for position, array in weights.items():
        model.graph.initializer[position].raw_data = array.tobytes()
    assert model == whole
    for result, expected in zip(wg.onnx.load(path)(), STORED.values(), strict=True):
        np.testing.assert_array_equal(result.detach().numpy(), expected, strict=True)


def test_a_file_that_is_cut_off_anywhere_is_refused(path):
    content = path.read_bytes()
    for length in [*range(1, 40), *range(40, len(content), 997)]:
        path.write_bytes(content[:length])
        with pytest.raises(wg.FileError):
            wg.onnx.load(path)


def test_data_that_does_not_fill_its_shape_is_refused(path):
    model = onnx.load(path, format="protobuf")
    model.graph.initializer[1].dims[0] += 1
    assert model.graph.initializer[1].data_type == TensorProto.FLOAT
    path.write_bytes(model.SerializeToString())
    with pytest.raises(wg.FileError, match="'large' does not hold the values"):
        wg.onnx.load(path)


def test_a_file_loads_while_the_interpreter_ends(path):
    script = """if True:
        import atexit, sys, wingrad.onnx
        atexit.register(lambda: print(wingrad.onnx.load(sys.argv[1])))
    """
    ended = subprocess.run([sys.executable, "-c", script, path], capture_output=True, timeout=600)
    assert ended.stdout.startswith(b"OnnxModule(") and not ended.stderr


@pytest.mark.parametrize("piece", [1000, 25_200, 25_204])
def test_weights_are_read_in_pieces(path, piece, monkeypatch):
    monkeypatch.setattr(files, "_PIECE_BYTES", piece)
    weights = read_model_and_weights(path)[1]
    np.testing.assert_array_equal(weights[1], STORED["large"], strict=True)
    np.testing.assert_array_equal(weights[4], STORED["last"], strict=True)
