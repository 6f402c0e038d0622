"""The pretrained model that a run starts from."""

from __future__ import annotations

from wingrad.errors import ArgumentError
from wingrad.models import Pretrained
from wingrad.models.hub import locate
from wingrad.models.onnx_backbone import OnnxBackbone
from wingrad.models.trained.graph import TunedGraph
from wingrad.recipes.task import Settings

_SUGGESTED = {"photos": "timm/resnet18.a1_in1k", "texts": "sentence-transformers/all-MiniLM-L6-v2"}


def backbone_for(takes: str, settings: Settings) -> Pretrained:
    source = settings.model or _SUGGESTED[takes]
    pretrained = Pretrained(source)
    if isinstance(pretrained, TunedGraph):
        pretrained = Pretrained(locate(source, "model.onnx"))
    if pretrained.takes != takes or pretrained.gives == "masks":
        does = "segments photos" if pretrained.gives == "masks" else f"takes {pretrained.takes}"
        raise ArgumentError(
            f"{source} {does}, so it cannot learn to classify {takes}; try --model "
            f"{_SUGGESTED[takes]}"
        )
    pretrained.max_length = settings.max_length
    if isinstance(pretrained, OnnxBackbone):
        return pretrained.reading(settings.pixels, bool(settings.bgr), settings.tokenizer)
    settings.refuse(f"{source}, only to an ONNX file", "pixels", "bgr", "tokenizer")
    return pretrained
