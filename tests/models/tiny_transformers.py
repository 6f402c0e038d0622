"""Tiny models of each family of transformers, whose weights follow from their names.

Run this file where transformers is installed to record its answers in tiny_transformers.json.
"""

import json
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

import wingrad as wg
from wingrad.models.transformers.layout import ARCHITECTURES

RECORD = Path(__file__).with_suffix(".json")
LABELS = {"0": "cat", "1": "dog", "2": "fox"}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcde"]

_BLOCKS = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
_TOKENS = {"vocab_size": len(WORDS), "max_position_embeddings": 140}
_BERT = {**_BLOCKS, **_TOKENS, "intermediate_size": 12}
_VIT = {**_BLOCKS, "image_size": 20, "patch_size": 4}
_RESNET = {"model_type": "resnet", "embedding_size": 4, "hidden_sizes": [8, 16], "depths": [2, 1]}
CONFIGS = {
    "bert": {"model_type": "bert", **_BERT},
    "bert-tanh": {"model_type": "bert", **_BERT, "hidden_act": "gelu_new", "layer_norm_eps": 0.1},
    "distilbert": {"model_type": "distilbert", **_TOKENS}
    | {"dim": 8, "n_layers": 2, "n_heads": 2, "hidden_dim": 12},
    "roberta": {"model_type": "roberta", **_BERT},
    "xlm-roberta": {"model_type": "xlm-roberta", **_BERT, "pad_token_id": 0, "hidden_act": "relu"},
    "camembert": {"model_type": "camembert", **_BERT},
    "mpnet": {"model_type": "mpnet", **_BERT},
    "resnet": _RESNET,
    "resnet-early": _RESNET | {"downsample_in_bottleneck": True, "hidden_act": "silu"},
    "resnet-basic": _RESNET | {"layer_type": "basic", "downsample_in_first_stage": True},
    "vit": {"model_type": "vit", **_VIT, "image_size": 12, "intermediate_size": 12},
    "dinov2": {"model_type": "dinov2", **_VIT, "qkv_bias": False},
    "dinov2-gated": {"model_type": "dinov2", **_VIT, "image_size": 8, "use_swiglu_ffn": True},
    "registers": {"model_type": "dinov2_with_registers", **_VIT, "num_register_tokens": 2},
}
FAMILIES = ["bert", "distilbert", "roberta", "mpnet", "resnet", "vit", "dinov2", "registers"]

# The contents of a preprocessor_config.json, as old and new versions write them.
PROCESSORS = {
    "no type": {"size": 21},
    "ViT": {"image_processor_type": "ViTImageProcessorFast", "do_normalize": False},
    "ViT, nearest": {"size": {"height": 30, "width": 30}, "resample": 0, "image_std": 0.25},
    "DeiT": {"feature_extractor_type": "DeiTFeatureExtractor", "size": 27, "crop_size": 24},
    "Bit": {"image_processor_type": "BitImageProcessor", "size": 31, "crop_size": 28},
    "ConvNext": {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 30, "resample": 1},
    "ConvNext, large": {"image_processor_type": "ConvNextImageProcessor"},
}


def takes_texts(case):
    return "vocab_size" in CONFIGS[case]


def inputs(case, length=135):
    """The texts are longer than the greatest distance that MPNet tells apart."""
    random = np.random.RandomState(0)
    if not takes_texts(case):
        return [random.randn(2, 3, 12, 12).astype(np.float32)]
    mask = (np.arange(length) < [[length], [4]]).astype(np.int64)
    return [random.randint(0, len(WORDS), (2, length)) * mask, mask]


def weight(name, shape):
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    if name.endswith("num_batches_tracked"):
        return np.array(1)
    if name.endswith("running_var"):
        return (0.5 + values**2).astype(np.float32)
    scale = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 and "embeddings" not in name else 0.5
    is_factor = len(shape) == 1 and name.endswith("weight")
    return (values * scale + is_factor).astype(np.float32)


def write(folder, case, edit=dict, **changes):
    """The folder of a classifier. `edit` changes its weights, and `changes` its config."""
    family = ARCHITECTURES[CONFIGS[case]["model_type"]]
    config = {**CONFIGS[case], "architectures": [family.classifier_class], "id2label": LABELS}
    blanks = family.of(config).classifier(len(LABELS)).state_dict()
    weights = edit({name: weight(name, blank.shape) for name, blank in blanks.items()})
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config | changes))
    if takes_texts(case):
        (folder / "vocab.txt").write_text("\n".join(WORDS))
        (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    else:
        steps = {"image_processor_type": "ViTImageProcessor", "size": 12}
        (folder / "preprocessor_config.json").write_text(json.dumps(steps))
    return folder


def write_processor(folder, steps):
    (write(folder, "vit") / "preprocessor_config.json").write_text(json.dumps(steps))
    return folder


def photo(height=47, width=68):
    return Image.fromarray(np.random.RandomState(0).randint(0, 256, (height, width, 3), np.uint8))


def some_pixels(planes):
    return planes[[0, 1, 2, 0], [0, 7, -1, -5], [0, 11, -1, 3]]


def pixels_in_transformers(folder, image):
    from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
    return processor(image, return_tensors="np").pixel_values[0]


def answer(model, arrays):
    return model(*map(wg.tensor, arrays)).detach().numpy()


def in_transformers(folder, case):
    """The classifier, which must find each of its weights in the folder, and no other."""
    import transformers

    task = "Sequence" if takes_texts(case) else "Image"
    loader = getattr(transformers, f"AutoModelFor{task}Classification")
    model, report = loader.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model


def record(folder, case):
    import torch

    model, given = in_transformers(write(folder, case), case), list(map(torch.tensor, inputs(case)))
    features = model.base_model(*given)
    if takes_texts(case):
        features = features.last_hidden_state[:, 3]
    elif CONFIGS[case]["model_type"] == "vit":
        features = features.last_hidden_state[:, 0]
    else:
        features = features.pooler_output.flatten(1)
    found = {"logits": model(*given).logits, "features": features[:, :4]}
    return {name: x.double().round(decimals=7).tolist() for name, x in found.items()}


if __name__ == "__main__":
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as root:
        lines = [f'"{x}": {json.dumps(record(Path(root, x), x))}' for x in CONFIGS]
        for name, steps in PROCESSORS.items():
            pixels = pixels_in_transformers(write_processor(Path(root, name), steps), photo())
            lines.append(f'"{name}": {some_pixels(pixels).astype(float).round(7).tolist()}')
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
