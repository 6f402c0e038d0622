"""DistilBERT from the files of transformers, against PyTorch's own layers."""

import json

import numpy as np
import pytest
import torch

import wingrad as wg
from wingrad.models.distilbert import DistilBertClassifier, load_distilbert

CONFIG = {
    "architectures": ["DistilBertForSequenceClassification"],
    "activation": "gelu",
    "vocab_size": 9,
    "max_position_embeddings": 12,
    "dim": 6,
    "hidden_dim": 10,
    "n_heads": 2,
    "n_layers": 2,
}
NAMES = {
    "self_attn.out_proj": "attention.out_lin",
    "linear1": "ffn.lin1",
    "linear2": "ffn.lin2",
    "norm1": "sa_layer_norm",
    "norm2": "output_layer_norm",
}


@pytest.fixture
def folder(tmp_path):
    shapes = DistilBertClassifier(CONFIG, 3).state_dict()
    wg.save(
        {name: wg.randn(*x.shape) for name, x in shapes.items()}, tmp_path / "model.safetensors"
    )
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    return tmp_path


def in_pytorch(weights, tokens, mask):
    def pair(name):
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    words, places = (weights[f"embeddings.{x}_embeddings.weight"] for x in ("word", "position"))
    x = words[tokens] + places[: tokens.shape[1]]
    x = torch.nn.functional.layer_norm(x, (6,), *pair("embeddings.LayerNorm"), 1e-12)
    for block in ("transformer.layer.0", "transformer.layer.1"):
        state = {}
        for at, kind in enumerate(("weight", "bias")):
            state |= {f"{a}.{kind}": pair(f"{block}.{b}")[at] for a, b in NAMES.items()}
            parts = [pair(f"{block}.attention.{each}_lin")[at] for each in "qkv"]
            state[f"self_attn.in_proj_{kind}"] = torch.cat(parts)
        layer = torch.nn.TransformerEncoderLayer(6, 2, 10, 0, "gelu", 1e-12, batch_first=True)
        layer.load_state_dict(state)
        x = layer(x, src_key_padding_mask=mask == 0)
    linear = torch.nn.functional.linear
    return linear(linear(x[:, 0], *pair("pre_classifier")).relu(), *pair("classifier")).detach()


def test_it_computes_as_pytorch(folder):
    tokens, mask = torch.arange(10).view(2, 5) % 9, torch.tensor([[1] * 5, [1, 1, 0, 0, 0]])
    stored = wg.load(folder / "model.safetensors").items()
    weights = {name.removeprefix("distilbert."): torch.tensor(x.numpy()) for name, x in stored}
    found = load_distilbert(folder)(wg.tensor(tokens.numpy()), wg.tensor(mask.numpy()))
    np.testing.assert_allclose(
        found.detach().numpy(), in_pytorch(weights, tokens, mask), 1e-4, 1e-4
    )


@pytest.mark.slow
def test_its_folder_is_quantised_with_its_vocabulary(wingrad, folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *"abcde"]
    (folder / "vocab.txt").write_text("\n".join(words))
    lines = (" ".join(words[4 + int(x)] for x in np.base_repr(n, 5)) for n in range(60))
    (data := folder / "sentences.txt").write_text("\n".join(lines))
    out = folder / "int8.onnx"
    assert wingrad("quantize", folder, "--data", data, "-o", out, "--max-drop", 100)[0] == 0
    assert wingrad("run", out, "a b c")[1].count("class ") == 3


def test_files_that_do_not_fit_are_named(folder):
    (folder / "config.json").write_text(json.dumps(CONFIG | {"n_layers": 3}))
    with pytest.raises(wg.FileError, match="do not make up one DistilBERT"):
        load_distilbert(folder)
