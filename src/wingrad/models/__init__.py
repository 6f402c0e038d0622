"""Networks, and their pretrained weights."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wingrad.models.resnet import (
    BasicBlock,
    Bottleneck,
    ResNet,
    resnet18,
    resnet34,
    resnet50,
    resnet101,
    resnet152,
)
from wingrad.models.textcnn import TextCNN
from wingrad.models.unet import UNet
from wingrad.models.vgg import VGG, vgg16

if TYPE_CHECKING:
    from wingrad.models.classifier import Classifier
    from wingrad.models.encoder import Encoder
    from wingrad.models.pretrained import Pretrained, from_pretrained
    from wingrad.models.segmenter import Segmenter
    from wingrad.models.sentences import SentenceClassifier
    from wingrad.models.tokenizer import Tokenizer

# These read files, and so import packages that the networks themselves can do without.
_LAZY = {
    "Classifier": "classifier",
    "Encoder": "encoder",
    "Pretrained": "pretrained",
    "Segmenter": "segmenter",
    "SentenceClassifier": "sentences",
    "Tokenizer": "tokenizer",
    "from_pretrained": "pretrained",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "VGG",
    "BasicBlock",
    "Bottleneck",
    "Classifier",
    "Encoder",
    "Pretrained",
    "ResNet",
    "Segmenter",
    "SentenceClassifier",
    "TextCNN",
    "Tokenizer",
    "UNet",
    "from_pretrained",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "vgg16",
]
