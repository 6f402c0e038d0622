"""`--model FILE.onnx`: where the head is cut off, and what the graph is given."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from cli.test_train import QUICK, write_photos, write_table
from models import tiny_transformers
from models.published import PHOTOS
from onnx import numpy_helper, parser
from PIL import Image

import wingrad as wg
from wingrad.errors import ArgumentError, FileError
from wingrad.onnx.features import load_features

TRUNK = """
    edges = Conv(x, w)
    maps = Relu(edges)
    pooled = GlobalAveragePool(maps)
    flat = Flatten(pooled)
"""


def write(path, body, given="float[N,3,8,8] x", gives="float[N,K] y", channels=3):
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    model = parser.parse_model(f"{header} g ({given}) => ({gives}) {{ {body} }}")
    random = np.random.default_rng(0)
    shapes = {"w": (4, channels, 3, 3), "m": (4, 5), "b": (5,), "k": (5, 4, 1, 1)}
    for name, shape in shapes.items():
        values = random.standard_normal(shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    onnx.save(model, path)
    return path


def runtime(path, name, x):
    model = onnx.load(path)
    if name not in [each.name for each in model.graph.output]:
        model.graph.output.append(onnx.ValueInfoProto(name=name))
    return onnxruntime.InferenceSession(model.SerializeToString()).run([name], {"x": x})[0]


@pytest.mark.parametrize(
    ("head", "features"),
    [
        ("y = Gemm(flat, m, b)", "flat"),
        ("p = MatMul(flat, m)  logits = Add(b, p)  y = Softmax(logits)", "flat"),
        ("c = Conv(pooled, k)  logits = Flatten(c)  y = LogSoftmax(logits)", "pooled"),
        ("y = Softmax(flat)", "flat"),  # SqueezeNet has no last layer
        ("p = MatMul(flat, m)  y = Tanh(p)", "y"),  # an embedding
        ("p = MatMul(flat, m)  q = MatMul(flat, m)  y = Add(p, q)", "y"),
    ],
)
def test_the_features_are_what_the_last_layer_reads(tmp_path, head, features):
    path = write(tmp_path / "m.onnx", TRUNK + head)
    x = np.random.default_rng(1).standard_normal((3, 3, 8, 8)).astype(np.float32)
    found = load_features(path)(x).detach().numpy()
    np.testing.assert_allclose(found, runtime(path, features, x), atol=1e-5)


@pytest.mark.parametrize("shape", ["2, 4", "2, -1"])
def test_a_fixed_batch_may_be_written_into_the_last_reshape(tmp_path, shape):
    head = f"to = Constant<value_ints=[{shape}]>()  rows = Reshape(pooled, to)  y = Gemm(rows, m)"
    path = write(tmp_path / "m.onnx", TRUNK + head, "float[2,3,8,8] x")
    x = np.random.default_rng(1).standard_normal((6, 3, 8, 8)).astype(np.float32)
    expected = np.concatenate([runtime(path, "rows", pair) for pair in np.split(x, 3)])
    np.testing.assert_allclose(load_features(path)(x).detach().numpy(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("given", "start", "pixels", "bgr", "expected"),
    [
        ("float[2,3,8,8] x", "Identity(x)", "signed", False, lambda p: p / 127.5 - 1),
        ("float[1,3,8,8] x", "Identity(x)", "raw", True, lambda p: p[::-1]),
        ("float[N,C,H,W] x", "Identity(x)", "unit", False, lambda p: p / 255),
        ("uint8[N,3,8,8] x", "Cast<to=1>(x)", None, False, lambda p: p),
        ("float[N,8,8,3] x", "Transpose<perm=[0,3,1,2]>(x)", "unit", False, lambda p: p / 255),
    ],
)
def test_photos_reach_the_graph_as_it_takes_them(tmp_path, given, start, pixels, bgr, expected):
    body = f"planes = {start}  y = Conv(planes, w)  z = Relu(y)"
    path = write(tmp_path / "m.onnx", body, given, "float[N,4,P,Q] z")
    pretrained = wg.models.Pretrained(path).reading(pixels, bgr, None).resized(8)
    photo = np.random.default_rng(2).integers(0, 256, (8, 8, 3), np.uint8)
    batch = wg.stack([pretrained.preprocessing(Image.fromarray(photo))] * 3)

    plain = write(tmp_path / "plain.onnx", TRUNK + "y = Identity(flat)")
    planes = expected(photo.transpose(2, 0, 1).astype(np.float32))[None].copy()
    found = pretrained.model(num_classes=2).features(batch).detach().numpy()
    np.testing.assert_allclose(found, runtime(plain, "y", planes).repeat(3, 0), 1e-4, 1e-4)


def test_what_cannot_be_a_backbone_is_refused(tmp_path):
    path = write(tmp_path / "m.onnx", TRUNK + "y = Gemm(flat, m, b)")
    with pytest.raises(ArgumentError, match="leave out --size"):
        wg.models.Pretrained(path).resized(16)
    with pytest.raises(ArgumentError, match=r"wg\.onnx\.load"):
        wg.models.from_pretrained(path)
    body = "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)"
    with pytest.raises(FileError, match="it is quantised"):
        wg.models.Pretrained(write(tmp_path / "q.onnx", body))


def test_a_tuned_folder_stands_without_the_file_and_can_be_tuned_again(tmp_path, wingrad):
    path = write(
        tmp_path / "m.onnx", TRUNK + "y = Gemm(flat, m, b)", "float[1,1,6,9] x", channels=1
    )
    photos, out = write_photos(tmp_path / "photos", count=4), tmp_path / "out"
    before = wg.onnx.load(path).w.detach().clone()
    run = wingrad("train", photos, "-o", out, "--model", path, *QUICK)
    assert run.status == 0 and "scaled to 0..1" in run.err
    path.unlink()
    after = wg.load(out / "model.safetensors")["features.graph.w"]
    assert 0 < (after - before).abs().max() < 1e-3

    photo = next(photos.rglob("*.PNG"))
    classifier = wg.models.Classifier(out)
    pixels = classifier.preprocessing(Image.open(photo))[None].numpy()
    (logits,) = onnxruntime.InferenceSession(out / "model.onnx").run(None, {"images": pixels})
    best = classifier(photo)[0]
    assert best.probability == pytest.approx(wg.tensor(logits).softmax(1).max().item(), abs=1e-5)
    assert wingrad("train", photos, "-o", tmp_path / "again", "--model", out, *QUICK).status == 0


def test_an_encoder_is_tuned_with_the_tokenizer_beside_it(tmp_path, wingrad):
    home, out = (
        tiny_transformers.write(tmp_path / "bert", "bert", architectures=None),
        tmp_path / "o",
    )
    (home / "onnx").mkdir()
    names, ids = ["input_ids", "attention_mask", "token_type_ids"], wg.ones(2, 5, dtype=wg.int64)
    axes = {name: {0: "batch", 1: "length"} for name in names}
    path, network = home / "onnx" / "model.onnx", wg.models.from_pretrained(home)
    wg.onnx.export(network, (ids, ids + 0, ids * 0), path, input_names=names, dynamic_axes=axes)
    table = write_table(tmp_path / "reviews.csv")
    run = wingrad("train", table, "-o", out, "--model", path, "--max-length", 5, *QUICK)
    assert run.status == 0 and "cut short" in run.err

    alone, together = (
        json.loads(wingrad("run", out, "a", *others, "--json").out)["sentences"][0]["predictions"]
        for others in ([], ["a b c d e"])
    )
    assert alone[0]["probability"] == pytest.approx(together[0]["probability"], abs=1e-5)
    fed = dict.fromkeys(names[:2], np.ones((3, 4), np.int64))
    assert np.allclose(
        onnxruntime.InferenceSession(out / "model.onnx").run(None, fed)[0],
        wg.models.from_pretrained(out)(*fed.values()).detach().numpy(),
        atol=1e-5,
    )
    refused = wingrad("train", write_photos(tmp_path / "p"), "-o", tmp_path / "x", "--model", path)
    assert refused.status == 2 and "takes texts" in refused.err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mnist", "SqueezeNet_fp16", "yunet_n_dynamic"])
def test_other_exporters_files_are_tuned(tmp_path, wingrad, name):
    if not (path := PHOTOS.parent / "onnx" / f"{name}.onnx").exists():
        pytest.skip("the sample models (../shared/data/onnx) are absent")
    photos, out = write_photos(tmp_path / "photos", count=3), tmp_path / "out"
    assert wingrad("train", photos, "-o", out, "--model", path, *QUICK).status == 0
    assert wingrad("run", out, next(photos.rglob("*.PNG"))).status == 0
