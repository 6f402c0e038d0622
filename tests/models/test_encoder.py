"""Embeddings against those of sentence-transformers."""

import json

import numpy as np
import pytest
from models import tiny_transformers
from models.published import hub_file
from models.tiny_texts import ENCODERS, RECORD, SENTENCES, write_encoder, write_files

import wingrad as wg
from wingrad.errors import ArgumentError, FileError, ShapeError, WingradError
from wingrad.graph.tracing.function import Function
from wingrad.models import Encoder, Pretrained

MEAN = "Pooling", {"pooling_mode": "mean"}


@pytest.fixture(scope="module")
def prompted(tmp_path_factory):
    return Encoder(write_encoder(tmp_path_factory.mktemp("encoder"), *ENCODERS["settings"]))


@pytest.mark.parametrize("case", ENCODERS)
def test_vectors_are_those_that_sentence_transformers_gave(case, tmp_path):
    expected = json.loads(RECORD.read_text())[case]
    encoder = Encoder(write_encoder(tmp_path, *ENCODERS[case]))
    for batch_size in (None, 2):
        vectors = encoder(SENTENCES, batch_size=batch_size)
        assert type(vectors) is np.ndarray and vectors.dtype == np.float32
        np.testing.assert_allclose(vectors, expected, atol=2e-5)


@pytest.mark.parametrize("case", ["flags", "dense"])
def test_the_network_has_its_pooling_and_exports_for_any_size(case, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    pretrained, path = Pretrained(write_encoder(tmp_path, *ENCODERS[case])), tmp_path / "e.onnx"
    inputs, names = pretrained.tokenizer(), ["ids", "mask"]
    axes = {name: {0: "batch", 1: "length"} for name in names}
    example = tuple(map(wg.tensor, inputs(["a", "a b"])))
    wg.onnx.export(pretrained.model(), example, path, input_names=names, dynamic_axes=axes)
    feeds = dict(zip(names, inputs(SENTENCES), strict=True))
    (vectors,) = onnxruntime.InferenceSession(path).run(None, feeds)
    np.testing.assert_allclose(vectors, json.loads(RECORD.read_text())[case], atol=2e-5)


def test_one_text_any_iterable_or_none(prompted):
    vectors = prompted(SENTENCES)
    np.testing.assert_allclose(prompted(SENTENCES[1]), vectors[1], atol=1e-6)
    for texts in (iter(SENTENCES), np.array(SENTENCES), tuple(SENTENCES)):
        np.testing.assert_array_equal(prompted(texts), vectors)
    assert prompted([]).shape == (0, 5)
    with pytest.raises(WingradError, match=r"input 1: .*str"):
        prompted(["a", None])


def test_a_prompt_replaces_the_default_for_that_call_only(prompted):
    assert prompted.prompts == {"query": "a b ", "passage": "c "}
    np.testing.assert_array_equal(prompted("d", prompt="c "), prompted("c d", prompt=""))
    np.testing.assert_array_equal(prompted("d"), prompted("a b d", prompt=""))


def test_one_trace_serves_all_lengths(tmp_path, monkeypatch):
    model, runs = wg.models.from_pretrained(write_encoder(tmp_path, *ENCODERS["mean"])), []
    run_python = Function._run_python
    monkeypatch.setattr(Function, "_run_python", lambda *x: runs.append(1) or run_python(*x))
    traced = wg.function(model)
    with wg.no_grad():
        for shape in [(2, 5), (3, 9), (7, 140), (2, 3)]:
            ids, mask = wg.randint(0, 10, shape), wg.ones(shape, dtype=wg.int64)
            assert wg.allclose(traced(ids, mask), model(ids, mask), atol=1e-5)
        assert len(runs) == 1
        with pytest.raises(ShapeError, match="at most 140 tokens"):
            traced(wg.ones(2, 141, dtype=wg.int64), wg.ones(2, 141, dtype=wg.int64))


@pytest.mark.parametrize("family", ["bert", "roberta", "mpnet"])
def test_one_trace_of_a_training_step_serves_all_lengths(family, tmp_path, monkeypatch):
    calm = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    folder, runs = tiny_transformers.write(tmp_path, family, **calm), []
    run_python = Function._run_python
    monkeypatch.setattr(Function, "_run_python", lambda *x: runs.append(1) or run_python(*x))
    batches = [(*tiny_transformers.inputs(family, n), np.array([0, 2])) for n in (9, 5, 40, 6, 9)]

    def trained(trace):
        model = wg.models.from_pretrained(folder)
        optimizer = wg.optim.SGD(model.parameters(), 0.1)
        loss = wg.nn.CrossEntropyLoss()
        wg.Trainer(model, optimizer, loss, trace=trace).fit(batches, verbose=False)
        return wg.cat([weight.flatten() for weight in model.parameters()])

    assert wg.allclose(trained(True), trained(False), atol=1e-5)
    assert len(runs) == 1


def dense(**changes):
    return "Dense", {"in_features": 8, "out_features": 8, "bias": True, **changes}


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([("CNN", {}), MEAN], "it has Transformer, CNN, Pooling"),
        ([MEAN, ("Router", {})], "a Router module"),
        ([("Pooling", {"pooling_mode": "median"})], "pools by 'median'"),
        ([("Pooling", None)], "no 1_Pooling/config.json"),
        ([MEAN, dense(activation_function="mine.Tanh")], "activation mine.Tanh"),
        ([MEAN, dense(use_residual=True)], "use_residual"),
        ([MEAN, dense(module_input_name="token_embeddings")], "not work on the pooled vector"),
    ],
)
def test_modules_that_cannot_be_built_are_refused(modules, message, tmp_path):
    with pytest.raises(FileError, match=message):
        Encoder(write_encoder(tmp_path, modules, {}))


def test_a_prompt_that_the_pooling_should_leave_out_is_refused(tmp_path):
    folder = write_encoder(tmp_path, [("Pooling", {"include_prompt": False})], {})
    assert Encoder(folder)("a").shape == (8,)
    with pytest.raises(ArgumentError, match="leaves a prompt out"):
        Encoder(folder)("a", prompt="b ")
    with pytest.raises(FileError, match="leaves its prompt out"):
        Encoder(write_files(folder, ENCODERS["settings"][1]))


def test_a_backbone_embeds_photos_and_a_classifier_is_refused(tmp_path):
    with pytest.raises(ArgumentError, match="no embeddings"):
        Encoder(tiny_transformers.write(tmp_path, "vit"))
    folder, photo = (
        tiny_transformers.write(tmp_path, "vit", architectures=None),
        tiny_transformers.photo(),
    )
    pretrained, encoder = Pretrained(folder), Encoder(folder)
    expected = pretrained.model()(pretrained.preprocessing(photo)[None]).detach().numpy()
    np.testing.assert_allclose(encoder([photo]), expected, atol=1e-5)
    np.testing.assert_allclose(encoder(np.asarray(photo)), expected[0], atol=1e-5)


@pytest.mark.slow
def test_minilm_agrees_with_sentence_transformers():
    peer, name = (
        pytest.importorskip("sentence_transformers"),
        "sentence-transformers/all-MiniLM-L6-v2",
    )
    hub_file(name)
    texts = ["A cat sleeps.", "", "Привет, 世界 😀", "It goes on and on. " * 100]
    expected = peer.SentenceTransformer(name).encode(texts)
    np.testing.assert_allclose(Encoder(name)(texts), expected, atol=1e-5)
