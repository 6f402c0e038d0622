"""A sample's answer is that of the eager network on it alone, however it is given or batched."""

import io
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import count, islice
from pathlib import Path

import numpy as np
import onnx
import pytest
from models.tiny_transformers import write
from PIL import Image, ImageOps

import wingrad as wg
from wingrad import nn
from wingrad.errors import ArgumentError, DTypeError, FileError, ShapeError
from wingrad.models import Classifier, Pretrained, SentenceClassifier
from wingrad.models.interface import Interface
from wingrad.models.predicting import open_predictor, texts
from wingrad.models.predicting.network import OnnxNetwork
from wingrad.models.predicting.opening import of_onnx

RANDOM = np.random.default_rng(0)
PIXELS = [RANDOM.integers(0, 256, (9 + n, 14, 3), np.uint8) for n in range(7)]
TEXTS = [" ".join(RANDOM.choice([*"abcde"], n)) for n in (3, 1, 9, 0, 3, 200, 5, 9, 2)]


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return write(tmp_path_factory.mktemp("resnet"), "resnet")


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return write(tmp_path_factory.mktemp("bert"), "bert")


@pytest.fixture(scope="module")
def classify(resnet):
    return Classifier(resnet)


def encoded(image, format="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def shares(predictions):
    return [each.probability for each in sorted(predictions)]


def eager(folder, photos):
    model, steps = Pretrained(folder).model(), Pretrained(folder).preprocessing
    return wg.cat([model(steps(Image.fromarray(x))[None]) for x in photos]).detach()


def exported(path, function, *examples, **options):
    wg.onnx.export(function, examples, path, **options)
    return path


@pytest.mark.parametrize("batch_size", [None, 1, 3])
def test_photos_come_back_in_order_with_errors_in_their_places(resnet, batch_size):
    given = [b"", *PIXELS[:3], "absent.png", 7, *PIXELS[3:], b"%PDF-"]
    found = list(open_predictor(resnet).stream(given, batch_size))
    assert [at for at, x in enumerate(found) if isinstance(x, Exception)] == [0, 4, 5, 10]
    np.testing.assert_allclose(found[1:4] + found[6:10], eager(resnet, PIXELS), atol=1e-5)


@pytest.mark.parametrize("batch_size", [None, 2])
def test_texts_come_back_in_order_whatever_their_batch(bert, batch_size, monkeypatch):
    monkeypatch.setattr(texts, "_WINDOW", 7)
    model, tokenize = Pretrained(bert).model(), Pretrained(bert).tokenizer()
    expected = [model(*map(wg.tensor, tokenize([text])))[0].tolist() for text in TEXTS]
    predictor = open_predictor(bert)
    none, *found, broken = predictor.stream([None, *TEXTS, "a\udce9"], batch_size)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert "NoneType" in str(none) and "not a character" in str(broken)
    assert [each.is_cut for each in predictor.results(TEXTS[4:7])] == [False, True, False]


def test_a_stream_reads_only_a_little_ahead(resnet, bert, monkeypatch):
    monkeypatch.setattr(texts, "_WINDOW", 32)
    for folder, sample in ((resnet, PIXELS[0]), (bert, "a")):
        taken = count()
        assert len([*islice(open_predictor(folder).stream(sample for _ in taken), 3)]) == 3
        assert next(taken) <= 40


@pytest.mark.parametrize("batch", [1, 3, None])
def test_a_file_with_a_fixed_batch_takes_any_number(tmp_path, batch):
    means = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    example = wg.zeros(batch or 2, 3, 9, 14)
    path = exported(tmp_path / "m.onnx", means, example, dynamic_batch=batch is None)
    photos = [each[:9] for each in PIXELS]
    predictor = of_onnx(OnnxNetwork(str(path), None), Interface(pixels="raw"))
    expected = np.mean(photos, (1, 2))
    np.testing.assert_allclose(list(predictor.stream(photos)), expected, rtol=1e-5)


def onnx_file(path, signature, body):
    header = '<ir_version: 8, opset_import: ["" : 18]>'
    onnx.save(onnx.parser.parse_model(f"{header} g {signature} {{ {body} }}"), path)
    return str(path)


def test_a_file_without_a_mask_sees_no_padding(bert, tmp_path):
    path = onnx_file(
        tmp_path / "m.onnx",
        "(int64[n, length] ids) => (float[n, 2] y)",
        """x = Cast<to = 1>(ids)  axes = Constant<value_ints = [1]>()
        mean = ReduceMean(x, axes)  least = ReduceMin(x, axes)
        y = Concat<axis = 1>(mean, least)""",
    )
    tokenize = Pretrained(bert).tokenizer()
    predictor = of_onnx(OnnxNetwork(path, None), Interface(tokenizer=tokenize.specification))
    expected = [(each.ids.mean(), each.ids.min()) for each in tokenize.encode(TEXTS)]
    np.testing.assert_allclose(list(predictor.stream(TEXTS)), expected, rtol=1e-6)


def test_a_file_that_takes_its_scale_from_the_batch_gets_one_sample_at_a_time(tmp_path):
    path = onnx_file(
        tmp_path / "m.onnx",
        "(float[n, 3, 8, 8] x) => (float[n, classes] y)",
        """q, scale, zero = DynamicQuantizeLinear(x)  back = DequantizeLinear(q, scale, zero)
        y = Flatten(back)""",
    )
    predictor, photos = open_predictor(path), [PIXELS[0] // 8 + 120, PIXELS[1]]
    assert (predictor.gives, len(predictor.class_names)) == ("classes", 192)
    alone = [next(predictor.stream([photo])) for photo in photos]
    np.testing.assert_array_equal(list(predictor.stream(photos)), alone)


def test_a_file_that_only_claims_an_open_batch_still_answers(tmp_path):
    path = onnx_file(
        tmp_path / "m.onnx",
        "(float[n, 3, 8, 8] x) => (float[n, 3] y)",
        """means = GlobalAveragePool(x)  shape = Constant<value_ints = [1, 3]>()
        y = Reshape(means, shape)""",
    )
    photos = [each[:8, :8] for each in PIXELS]
    predictor = of_onnx(OnnxNetwork(path, None), Interface(pixels="raw"))
    expected = np.mean(photos, (1, 2))
    np.testing.assert_allclose(list(predictor.stream(photos, 3)), expected, rtol=1e-5)


def test_probabilities_get_no_second_softmax_and_logits_that_sum_to_one_get_theirs(tmp_path):
    head, example = nn.Linear(3, 2), wg.zeros(1, 3, 8, 8)
    head.load_state_dict({"weight": wg.zeros(2, 3), "bias": wg.tensor([0.25, 0.75])})
    for name, last in (("logits", nn.Identity()), ("softmax", nn.Softmax(1))):
        model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), head, last)
        best = Classifier(exported(tmp_path / f"{name}.onnx", model, example))(PIXELS[0])[0]
        assert best.probability == pytest.approx(1 / (1 + np.exp(-0.5)))


def test_every_form_of_a_photo_gets_the_answer_of_its_file(classify, resnet, tmp_path):
    pixels, path = PIXELS[0], tmp_path / "photo.png"
    path.write_bytes(content := encoded(pixels))
    just_saved = io.BytesIO(content)
    just_saved.seek(0, io.SEEK_END)
    expected = eager(resnet, [pixels])[0].softmax(0).tolist()
    with path.open("rb") as file, Image.open(path) as lazy:
        forms = [path, str(path), content, bytearray(content), file, file, just_saved, lazy, lazy]
        forms += [pixels, wg.tensor(pixels), pixels.transpose(2, 0, 1), np.asfortranarray(pixels)]
        for predictions in [*classify(forms), *map(classify, forms), *classify(iter(forms))]:
            assert shares(predictions) == pytest.approx(expected, abs=1e-6)
    assert classify([]) == []
    assert len(classify(np.array([str(path)] * 2), top=1)) == 2


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "I;16"])
def test_an_image_of_any_mode_is_read_as_its_file_is(classify, mode):
    image = Image.fromarray(np.dstack([PIXELS[0], PIXELS[1][:9, :, 0]]))
    image = image.convert("L" if mode == "I;16" else mode).convert(mode)
    assert classify(image) == classify(encoded(image, "TIFF" if mode == "CMYK" else "PNG"))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_an_image_is_turned_upright_once(classify, format):
    (exif := Image.Exif())[0x0112] = 6
    content = encoded(PIXELS[0], format, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    expected, opened = classify(np.asarray(upright)), Image.open(io.BytesIO(content))
    assert upright.size == (9, 14)
    for form in (content, opened, opened, upright, wg.data.read_image(content)):
        assert classify(form) == expected


@pytest.mark.parametrize(
    ("given", "kind", "cause"),
    [
        (b"", FileError, "an empty file"),
        (b"<html>", FileError, "a web page"),
        (encoded(PIXELS[0])[:80], FileError, "truncated"),
        (io.StringIO("a"), FileError, "open as text"),
        (Image.new("F", (9, 9)), FileError, "which value is white"),
        (Image.new("RGB", (0, 0)), FileError, "no pixels"),
        (PIXELS[0] / 255, DTypeError, "float64 pixels do not say which value is white"),
        (np.zeros((3, 9, 3), np.uint8), ShapeError, "either end"),
        (np.zeros((9, 9, 9), np.uint8), ShapeError, "neither end"),
        (np.zeros((2, 9, 9, 3), np.uint8), ShapeError, "as a list"),
        (None, DTypeError, "not NoneType"),
        ([PIXELS[0], "absent.png"], FileError, "index 1 .* no such file"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_no_photo_is_refused_with_the_cause(classify, given, kind, cause):
    with pytest.raises(kind, match=cause):
        classify(given)


def test_a_model_of_the_other_kind_names_its_class(resnet, bert):
    with pytest.raises(ArgumentError, match=r"takes texts; use wg\.models\.SentenceClassifier"):
        Classifier(bert)
    with pytest.raises(ArgumentError, match=r"takes photos; use wg\.models\.Classifier"):
        SentenceClassifier(resnet)


def test_one_photo_starts_no_thread(classify, monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", None)
    assert len(classify(PIXELS[0], top=2)) == 2


def test_threads_get_the_answers_of_one_from_their_first_calls(resnet, bert):
    for kind, folder, samples in ((Classifier, resnet, PIXELS), (SentenceClassifier, bert, TEXTS)):
        expected = list(map(shares, map(kind(folder), samples)))
        shared, start = kind(folder), threading.Barrier(4)

        def work(first, shared=shared, samples=samples, start=start):
            start.wait()
            answers = [*shared(samples[:first]), *map(shared, samples[first:])]
            return list(map(shares, answers))

        with ThreadPoolExecutor(4) as pool:
            for found in pool.map(work, (0, 2, 3, 5)):
                np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_manuals_server_answers_requests_at_once(resnet, tmp_path, monkeypatch):
    pytest.importorskip("flask")
    from werkzeug.datastructures import FileStorage
    from werkzeug.serving import make_server
    from werkzeug.test import encode_multipart

    page = (Path(__file__).parents[2] / "docs" / "predicting.md").read_text()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)  # to have it put back
    Path("shapes").symlink_to(resnet)
    exec(re.search(r"```py\n(.*?)```", page, re.DOTALL)[1], names := {"__name__": "serve"})
    server = make_server("127.0.0.1", 0, names["app"], threaded=True)

    def post(content, **headers):
        boundary, body = encode_multipart({"photo": FileStorage(io.BytesIO(content), "a.png")})
        connection = HTTPConnection("127.0.0.1", server.server_port, timeout=60)
        headers["Content-Type"] = f"multipart/form-data; boundary={boundary}"
        connection.request("POST", "/classify", body, headers)
        with connection.getresponse() as response:
            return response.status, response.read()

    uploads = [*map(encoded, PIXELS), b"notes", encoded(Image.new("1", (8000, 8000)))]
    with ThreadPoolExecutor(6) as pool:
        pool.submit(server.serve_forever, 0.01)
        try:
            *answers, no_photo, too_many_pixels = pool.map(post, uploads)
            too_long = post(b"", **{"Content-Length": "30000000"})
        finally:
            server.shutdown()
    found = [{x["label"]: x["probability"] for x in json.loads(body)} for _, body in answers]
    found = [[each[label] for label in range(3)] for each in found]
    np.testing.assert_allclose(found, eager(resnet, PIXELS).softmax(1), atol=1e-5)
    assert no_photo[0] == 400 and b"not an image" in no_photo[1]
    assert too_many_pixels[0] == 400 and b"more than the limit" in too_many_pixels[1]
    assert too_long[0] == 413
