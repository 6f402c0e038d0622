"""Small networks of each of timm's kinds, with seeded weights, and what timm computes with them.

Beside timm, `PYTHONPATH=tests python -m models.timm_reference` records timm_reference.json.
"""

import json
import zlib
from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_suffix(".json")
CLASSES = 3
PUBLISHED = (
    "timm/mobilenetv3_small_100.lamb_in1k",
    "timm/efficientnet_b0.ra_in1k",
    "timm/convnext_atto.d2_in1k",
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
)

_VIT = {"embed_dim": 24, "depth": 2, "num_heads": 3}
_CONVNEXT = {"depths": [1, 1, 2, 1], "dims": [16, 24, 32, 40]}

# The architecture, the photos' side, and the model_args.
CASES = {
    "mobilenetv3": ("mobilenetv3_small_050", 64, {}),
    "mobilenetv3-minimal": ("tf_mobilenetv3_small_minimal_100", 75, {}),
    "mobilenetv2": ("mobilenetv2_035", 64, {}),
    "mnasnet": ("semnasnet_050", 64, {}),
    "efficientnet": ("tinynet_e", 64, {}),
    "efficientnet-tf": ("tf_efficientnet_b0", 70, {}),
    "efficientnet-lite": ("tf_efficientnet_lite0", 64, {}),
    "efficientnet-edge": ("efficientnet_em", 64, {}),
    "efficientnet-v2": ("tf_efficientnetv2_b0", 66, {}),
    "resnet-t": ("resnet10t", 70, {}),
    "convnext": ("convnext_tiny", 70, _CONVNEXT),
    "convnext-ols": ("convnext_atto_ols", 64, _CONVNEXT),
    "convnext-hnf": ("convnext_tiny_hnf", 64, _CONVNEXT),
    "convnext-mlp": ("convnext_large_mlp", 64, _CONVNEXT | {"head_hidden_size": 20}),
    "convnext-v2": ("convnextv2_tiny", 64, _CONVNEXT),
    "convnext-v2-conv": ("convnextv2_atto", 64, _CONVNEXT),
    "vit": ("vit_tiny_patch16_224", 48, _VIT),
    "vit-avg": ("vit_tiny_patch16_224", 50, _VIT | {"global_pool": "avg"}),
    "vit-gap": ("vit_wee_patch16_reg1_gap_256", 48, _VIT),
    "deit": ("deit_tiny_distilled_patch16_224", 48, _VIT),
    "deit3": ("deit3_small_patch16_224", 48, _VIT),
    "clip": ("vit_base_patch16_clip_quickgelu_224", 48, _VIT),
    "dinov2": ("vit_giant_patch14_reg4_dinov2", 42, _VIT),
    "siglip": ("vit_so400m_patch16_siglip_256", 48, _VIT),
}


def config_of(case):
    architecture, side, arguments = CASES[case]
    recipe = {"input_size": [3, side, side], "fixed_input_size": "embed_dim" in arguments}
    return {
        "architecture": architecture,
        "num_classes": CLASSES,
        "model_args": arguments,
        "pretrained_cfg": recipe,
    }


def _noise(name, shape):
    """Of variance 1."""
    uniform = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)
    return (uniform - 0.5) * 12**0.5


def photos_for(case):
    side = CASES[case][1]
    return _noise("photos", (4, 3, side, side))


def seeded(state):
    """Weights in which every entry matters, unlike a layer scale of 1e-6 or a bias of 0."""
    weights = {}
    for name, tensor in state.items():
        noise = _noise(name, tuple(tensor.shape))
        if name.endswith("num_batches_tracked"):
            weights[name] = np.zeros((), np.int64)
        elif noise.ndim > 1:
            weights[name] = noise / noise[0].size ** 0.5
        else:
            weights[name] = 0.2 * noise + name.endswith(("weight", "gamma", "running_var"))
    return weights


def measure(model, photos):
    """The logits in both modes, and the size of a gradient that has crossed all the layers."""
    logits = model.eval()(photos).flatten().tolist()
    training = model.train()(photos)
    (training * training).sum().backward()
    first = next(p for p in model.parameters() if p.ndim == 4)
    return [*logits, *training.flatten().tolist(), first.grad.norm().item()]


def layout_of(state):
    """A checksum of the weights' names and shapes."""
    return zlib.crc32(repr(sorted((k, tuple(v.shape)) for k, v in state.items())).encode())


def timm_network(case):
    import timm
    import torch

    architecture, side, arguments = CASES[case]
    size = {"img_size": side} if "embed_dim" in arguments else {}
    model = timm.create_model(architecture, num_classes=CLASSES, **arguments, **size)
    model.load_state_dict({k: torch.tensor(v) for k, v in seeded(model.state_dict()).items()})
    return model


def record():
    import timm
    import torch
    from models.published import PHOTOS, expected_rows
    from PIL import Image

    lines = []
    for case in CASES:
        model = timm_network(case).double()
        values = measure(model, torch.tensor(photos_for(case)).double())
        entry = {
            "layout": layout_of(model.state_dict()),
            "values": [float(f"{v:.7g}") for v in values],
        }
        lines.append(f'"{case}": {json.dumps(entry)}')
    photo = Image.open(PHOTOS / expected_rows()[0]["file"]).convert("RGB")
    for name in PUBLISHED:
        model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
        logits = model(transform(photo)[None])[0, ::100].tolist()
        lines.append(f'"{name}": {[round(each, 6) for each in logits]}')
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
