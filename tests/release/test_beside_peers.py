"""Wingrad in one environment with transformers and timm, as `make test-latest` makes it."""

import json
import subprocess
import sys

import numpy as np
import pytest

import wingrad as wg

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")


def printed_by(script, *arguments):
    """transformers imports `kernels`, which in this process is the folder of tests."""
    return subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)


@pytest.mark.parametrize("order", ["wingrad, timm, transformers", "transformers, timm, wingrad"])
def test_they_compute_in_one_process(order):
    script = f"""
import {order}, torch
from transformers import AutoModel
for library in (wingrad, torch, wingrad):
    print(library.nn.functional.conv2d(*[library.ones(1, 32, 16, 16)] * 2).item())
"""
    assert printed_by(script) == "8192.0\n" * 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet18", {}),
        ("resnet18", {"num_classes": 7}),
        ("resnet18", {"num_classes": 0}),
        ("resnet50", {"num_classes": 7}),
    ],
)
def test_a_folder_from_timm_gives_its_logits(name, options, tmp_path):
    torch.manual_seed(0)
    theirs, images = timm.create_model(name, **options), torch.randn(4, 3, 64, 64)
    with torch.no_grad():
        for layer in theirs.modules():  # timm starts each block as the identity
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.weight.uniform_(0.5, 1)
        theirs(images)  # which moves the running statistics
        expected = theirs.eval()(images).numpy()
    timm.models._hub.save_for_hf(theirs, tmp_path, safe_serialization=True)
    with wg.no_grad():
        found = wg.models.from_pretrained(tmp_path)(wg.tensor(images.numpy())).numpy()
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


def test_transformers_gives_the_tokens_of_our_tokenizer(tmp_path):
    texts = ["The cat saw the dog.", "我喜欢 \uff26ull café😀", "a bird, " * 20, ""]
    ours = wg.models.Tokenizer.train(texts[:2], max_length=20)
    ours.save(tmp_path / "tokenizer.json")
    script = """
import sys, transformers
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=sys.argv[1])
print(tokenizer(sys.argv[2:], truncation=True, max_length=20)["input_ids"])
"""
    found = json.loads(printed_by(script, tmp_path / "tokenizer.json", *texts))
    assert found == [[token for token in row if token] for row in ours(texts).tolist()]
