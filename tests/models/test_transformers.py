"""The models of transformers, against answers that it gave. It need not be installed."""

import json

import numpy as np
import onnxruntime
import pytest
from models.tiny_transformers import (
    CONFIGS,
    FAMILIES,
    PROCESSORS,
    RECORD,
    answer,
    inputs,
    photo,
    some_pixels,
    takes_texts,
    write,
    write_processor,
)
from safetensors.numpy import load_file, save_file

import wingrad as wg
from wingrad.errors import ArgumentError, FileError, ShapeError
from wingrad.models import Pretrained, from_pretrained
from wingrad.models.predicting import open_predictor

EXPECTED = json.loads(RECORD.read_text())


def assert_close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def without(*words):
    return lambda weights: {k: x for k, x in weights.items() if not any(w in k for w in words)}


@pytest.mark.parametrize("case", CONFIGS)
def test_logits_and_features(tmp_path, case):
    classifier = Pretrained(write(tmp_path, case))
    assert (classifier.gives, classifier.class_names()) == ("classes", ["cat", "dog", "fox"])
    assert classifier.takes == ("texts" if takes_texts(case) else "photos")
    assert_close(answer(classifier.model(), inputs(case)), EXPECTED[case]["logits"])

    backbone = Pretrained(write(tmp_path, case, architectures=None))
    assert backbone.gives == "features"
    features = answer(backbone.model(), inputs(case))
    features = features[:, 3] if takes_texts(case) else features
    assert_close(features[:, :4], EXPECTED[case]["features"])


def in_the_old_style(weights):
    extras = {"embeddings.position_ids": np.arange(140)[None], "cls.predictions.bias": np.zeros(9)}
    for name, x in weights.items():
        name = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        extras[name.removeprefix("bert.")] = x
    return extras


def test_old_names_without_a_prefix_in_shards(tmp_path):
    whole = write(tmp_path, "bert", in_the_old_style) / "model.safetensors"
    weights = load_file(whole)
    whole.unlink()
    shards = {name: f"part-{number % 2}.safetensors" for number, name in enumerate(weights)}
    for shard in set(shards.values()):
        save_file({k: x for k, x in weights.items() if shards[k] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_close(answer(from_pretrained(tmp_path), inputs("bert")), EXPECTED["bert"]["logits"])

    (tmp_path / "part-1.safetensors").unlink()
    with pytest.raises(FileError, match="has no part-1"):
        from_pretrained(tmp_path)


def test_half_precision_is_computed_in_single(tmp_path):
    def halved(dtype):
        return lambda weights: {k: x.astype("f2").astype(dtype) for k, x in weights.items()}

    half, single = (from_pretrained(write(tmp_path / x, "vit", halved(x))) for x in ("f2", "f4"))
    assert np.array_equal(answer(half, inputs("vit")), answer(single, inputs("vit")))


@pytest.mark.parametrize(
    ("edit", "changes", "cause"),
    [
        (without("layer.1.output.dense.bias"), {}, "lacks bert.encoder.layer.1.output.dense.bias"),
        (without("pooler"), {}, "lacks bert.pooler"),
        (without("classifier"), {}, "lacks classifier"),
        (dict, {"num_hidden_layers": 1}, "also has encoder.layer.1"),
        (dict, {"id2label": {"0": "no", "1": "yes"}}, r"shape \(3,\), not \(2,\)"),
        (lambda x: x | {"classifier.bias": np.zeros(3, np.int8)}, {}, "quantised"),
    ],
)
def test_weights_that_do_not_fit_are_named(tmp_path, edit, changes, cause):
    with pytest.raises(FileError, match=cause):
        from_pretrained(write(tmp_path, "bert", edit, **changes))


@pytest.mark.parametrize(
    ("case", "changes", "cause"),
    [
        ("bert", {"model_type": "deberta-v2"}, "deberta-v2.*distilbert.*ONNX"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("bert", {"is_decoder": True}, "decoder"),
        ("bert", {"auto_map": {"AutoModel": "own.Model"}}, "never run"),
        ("bert", {"quantization_config": {"bits": 4}}, "quantised"),
        ("bert", {"num_attention_heads": 3}, "3 heads"),
        ("bert", {"num_hidden_layers": 0}, "positive integer"),
        ("bert", {"id2label": {"1": "one"}}, "id2label"),
        ("distilbert", {"activation": "mish"}, "activation = 'mish'"),
        ("roberta", {"pad_token_id": None}, "pad_token_id"),
        ("resnet", {"num_channels": 1}, "RGB"),
        ("resnet", {"layer_type": "preactivation"}, "preactivation"),
        ("vit", {"image_size": [12, 16]}, "square"),
    ],
)
def test_what_is_not_built_is_refused(tmp_path, case, changes, cause):
    with pytest.raises(FileError, match=cause):
        Pretrained(write(tmp_path, case, **changes))


def test_an_adapter_is_not_ignored(tmp_path):
    (write(tmp_path, "bert") / "adapter_config.json").write_text("{}")
    with pytest.raises(FileError, match="merge_and_unload"):
        from_pretrained(tmp_path)


@pytest.mark.parametrize("task", ["TokenClassification", "QuestionAnswering", "MultipleChoice"])
def test_other_tasks_are_not_classifiers(tmp_path, task):
    assert Pretrained(write(tmp_path, "bert", architectures=[f"BertFor{task}"])).gives == "features"


@pytest.mark.parametrize("problem", ["regression", "multi_label_classification"])
def test_scores_are_not_shown_as_probabilities(tmp_path, problem):
    pretrained = Pretrained(write(tmp_path, "bert", problem_type=problem))
    assert_close(answer(pretrained.model(), inputs("bert")), EXPECTED["bert"]["logits"])
    assert pretrained.gives == open_predictor(tmp_path, "cpu").gives == "scores"
    tuned = json.loads(pretrained.tuned_files(["no", "yes"])["config.json"])
    assert tuned["problem_type"] == "single_label_classification"


def test_a_new_head_keeps_a_stored_pooler(tmp_path):
    stored = load_file(write(tmp_path, "bert", initializer_range=3) / "model.safetensors")
    state = {k: x.numpy() for k, x in from_pretrained(tmp_path, num_classes=3).state_dict().items()}
    changed = {name for name, x in stored.items() if not np.array_equal(x, state[name])}
    assert changed == {"classifier.weight", "classifier.bias"}
    assert 1.5 < state["classifier.weight"].std() < 5 and not state["classifier.bias"].any()

    model = from_pretrained(write(tmp_path, "bert", without("pooler")), num_classes=5)
    assert 0.01 < model.bert.pooler.dense.weight.std().item() < 0.03


@pytest.mark.parametrize(("case", "most"), [("bert", 140), ("roberta", 138)])
def test_the_longest_text(tmp_path, case, most):
    model, ones = from_pretrained(write(tmp_path, case)), np.ones((1, most + 1), np.int64)
    assert answer(model, [2 * ones[:, 1:], ones[:, 1:]]).shape == (1, 3)
    with pytest.raises(ShapeError, match=f"at most {most} tokens"):
        answer(model, [2 * ones, ones])


@pytest.mark.parametrize("case", FAMILIES)
def test_a_tuned_folder_loads_and_is_tuned_again(tmp_path, case):
    folder = write(tmp_path / "published", case, architectures=None)
    for size, classes in ((16, ["no", "yes"]), (24, list("wxyz"))):
        pretrained = Pretrained(folder) if takes_texts(case) else Pretrained(folder).resized(size)
        model = pretrained.model(num_classes=len(classes))
        (folder := tmp_path / str(size)).mkdir()
        wg.save(model.state_dict(), folder / "model.safetensors")
        for name, text in pretrained.tuned_files(classes).items():
            (folder / name).write_text(text)
        tuned = Pretrained(folder)
        assert tuned.class_names() == classes
        assert takes_texts(case) or tuned.preprocessing == pretrained.preprocessing
        assert np.array_equal(answer(tuned.model(), inputs(case)), answer(model, inputs(case)))


@pytest.mark.parametrize("name", PROCESSORS)
def test_the_pixels_of_a_processor(tmp_path, name):
    preprocessing = Pretrained(write_processor(tmp_path, PROCESSORS[name])).preprocessing
    assert_close(some_pixels(preprocessing(photo()).numpy()), EXPECTED[name], 1e-6)


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ({"image_processor_type": "BeitImageProcessor"}, "BeitImageProcessor"),
        ({"size": {"height": 12, "width": 16}}, "only a square"),
        ({"size": {"shortest_edge": 12}}, "not square"),
        ({"size": {"shortest_edge": 12, "longest_edge": 20}}, "longest_edge"),
        ({"size": 12, "do_center_crop": True, "crop_size": 16}, "crop_size"),
        ({"do_resize": False}, "do_resize"),
        ({"rescale_factor": 1 / 127.5}, "rescale_factor"),
        ({"resample": -1}, "resample"),
    ],
)
def test_other_processors_are_refused(tmp_path, steps, cause):
    with pytest.raises(FileError, match=cause):
        open_predictor(write_processor(tmp_path, steps), "cpu")


def test_a_network_needs_no_processor(tmp_path):
    (write(tmp_path, "vit") / "preprocessor_config.json").unlink()
    assert_close(answer(from_pretrained(tmp_path), inputs("vit")), EXPECTED["vit"]["logits"])
    with pytest.raises(FileError, match="how to prepare its photos"):
        open_predictor(tmp_path, "cpu")


def test_a_size_holds_at_least_one_patch(tmp_path):
    with pytest.raises(ArgumentError, match="patches of 4 pixels"):
        Pretrained(write(tmp_path, "dinov2")).resized(3)


@pytest.mark.parametrize("case", FAMILIES)
def test_an_export_takes_any_batch_and_length(tmp_path, case):
    model, path = from_pretrained(write(tmp_path, case)), tmp_path / "model.onnx"
    names = ["input_ids", "attention_mask"] if takes_texts(case) else ["images"]
    axes = {name: {1: "length"} for name in names if takes_texts(case)}
    example = tuple(map(wg.tensor, inputs(case, length=7)))
    wg.onnx.export(model, example, path, dynamic_batch=True, dynamic_axes=axes, input_names=names)
    given = [x[[0, 1, 0]] for x in inputs(case)]
    [found] = onnxruntime.InferenceSession(path).run(None, dict(zip(names, given, strict=True)))
    expected = np.array(EXPECTED[case]["logits"])[[0, 1, 0]]
    assert_close(found, expected)
    assert_close(answer(wg.onnx.load(path), given), expected)
