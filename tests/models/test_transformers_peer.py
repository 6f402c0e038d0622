"""The models of transformers, side by side with transformers itself where it is installed."""

import numpy as np
import pytest
import torch
from models.published import PHOTOS, expected_rows, hub_file
from models.tiny_transformers import (
    CONFIGS,
    FAMILIES,
    PROCESSORS,
    answer,
    in_transformers,
    inputs,
    photo,
    pixels_in_transformers,
    takes_texts,
    write,
    write_processor,
)
from safetensors.torch import load_file

import wingrad as wg
from wingrad.models import Pretrained, from_pretrained

transformers = pytest.importorskip("transformers", minversion="5")

TEXTS = ["A warm, funny and engaging film.", "Dull."]


@pytest.mark.parametrize("case", CONFIGS)
def test_gradients_with_dropout_in_the_same_places(tmp_path, monkeypatch, case):
    for nn in (torch.nn, wg.nn):
        monkeypatch.setattr(nn.Dropout, "forward", lambda self, x: x * (1 + self.p))
    rates = {"hidden_dropout_prob": 0.3, "attention_probs_dropout_prob": 0, "attention_dropout": 0}
    write(tmp_path, case, **rates)
    ours, theirs = from_pretrained(tmp_path).train(), in_transformers(tmp_path, case).train()
    given, signs = inputs(case, length=20), np.array([[1, -2, 1], [0, 1, -1]], np.float32)
    if CONFIGS[case]["model_type"] == "bert":
        given.append(given[0] % 2)
    (ours(*map(wg.tensor, given)) * wg.tensor(signs)).sum().backward()
    (theirs(*map(torch.tensor, given)).logits * torch.tensor(signs)).sum().backward()

    for weight in theirs.parameters():  # saving gives the gradients their published names
        weight.data = torch.zeros_like(weight) if weight.grad is None else weight.grad
    theirs.save_pretrained(tmp_path / "gradients")
    expected = load_file(tmp_path / "gradients" / "model.safetensors")
    for name, weight in ours.named_parameters():
        np.testing.assert_allclose(weight.grad.numpy(), expected[name], 1e-4, 1e-4, err_msg=name)


@pytest.mark.parametrize("name", PROCESSORS)
def test_all_pixels_of_a_processor(tmp_path, name):
    pretrained = Pretrained(write_processor(tmp_path, PROCESSORS[name]))
    (tuned := tmp_path / "tuned").mkdir()
    for file, text in pretrained.tuned_files(["no", "yes"]).items():
        (tuned / file).write_text(text)
    for height, width in np.random.default_rng(0).integers(9, 90, (8, 2)):
        found = pretrained.preprocessing(image := photo(height, width)).numpy()
        for folder in (tmp_path, tuned):
            np.testing.assert_allclose(found, pixels_in_transformers(folder, image), atol=1e-6)


@pytest.mark.parametrize("case", FAMILIES)
def test_a_tuned_folder_works_in_a_pipeline(tmp_path, case):
    pretrained = Pretrained(write(tmp_path / "base", case, architectures=None, num_labels=3))
    pretrained = pretrained if takes_texts(case) else pretrained.resized(24)
    model, classes = pretrained.model(num_classes=2), ["no", "sí"]
    wg.save(model.state_dict(), tmp_path / "model.safetensors")
    for name, text in pretrained.tuned_files(classes).items():
        (tmp_path / name).write_text(text, "utf-8")
    if takes_texts(case):
        task, sample = "text-classification", "a b e"
        given = pretrained.tokenizer()([sample])
    else:
        task, sample = "image-classification", photo(24, 24)
        given = [pretrained.preprocessing(sample).numpy()[None]]
    logits = torch.tensor(answer(model, given))
    found = in_transformers(tmp_path, case)(*map(torch.tensor, given)).logits
    np.testing.assert_allclose(found.detach(), logits, atol=1e-5)
    scores = transformers.pipeline(task, str(tmp_path), device="cpu")(sample, top_k=2)
    expected = dict(zip(classes, logits[0].softmax(0).tolist(), strict=True))
    assert {x["label"]: x["score"] for x in scores} == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "loader", "output"),
    [
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "AutoModelForSequenceClassification", "logits"),
        ("distilbert/distilbert-base-uncased", "AutoModel", "last_hidden_state"),
        ("FacebookAI/roberta-base", "AutoModel", "last_hidden_state"),
        ("microsoft/resnet-50", "AutoModelForImageClassification", "logits"),
        ("google/vit-base-patch16-224", "AutoModelForImageClassification", "logits"),
        ("facebook/dinov2-small", "AutoModel", "pooler_output"),
    ],
)
@torch.no_grad()
@wg.no_grad()
def test_a_published_checkpoint(name, loader, output):
    hub_file(name)
    pretrained = Pretrained(name)
    if pretrained.takes == "texts":
        given = pretrained.tokenizer()(TEXTS)
        theirs = transformers.AutoTokenizer.from_pretrained(name)(TEXTS, padding=True)
        theirs = [theirs.input_ids, theirs.attention_mask]
    else:
        image = wg.data.read_image(PHOTOS / expected_rows()[0]["file"])
        given = [pretrained.preprocessing(image).numpy()[None]]
        theirs = [pixels_in_transformers(name, image)[None]]
    model = getattr(transformers, loader).from_pretrained(name)
    expected = model(*map(torch.tensor, theirs))[output]
    np.testing.assert_allclose(answer(pretrained.model(), given), expected, rtol=0, atol=1e-4)
