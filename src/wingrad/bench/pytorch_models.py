"""Other people's PyTorch models, as their users train them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import torch

from wingrad.bench import twins
from wingrad.models import unet

_TIMM = (
    "resnet18",
    "resnet50",
    "mobilenetv3_large_100",
    "efficientnet_b0",
    "convnext_tiny",
    "vit_small_patch16_224",
)
_SENTENCES = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Workload:
    package: str  # that has the model
    make: Callable[[], torch.nn.Module]
    shape: tuple[int, ...]  # of a batch: images, or the tokens of sentences

    @property
    def is_text(self) -> bool:
        return len(self.shape) == 2

    def build(self, channels_last: bool, batch: int | None = None) -> tuple[Any, tuple[Any, ...]]:
        """The model and its inputs, both seeded."""
        torch.manual_seed(0)
        model, shape = self.make(), (batch or self.shape[0], *self.shape[1:])
        if self.is_text:
            return model, (torch.randint(1000, 30000, shape), torch.ones(shape, dtype=torch.int64))
        layout = torch.channels_last if channels_last else torch.contiguous_format
        return model.to(memory_format=layout), (torch.randn(shape).to(memory_format=layout),)


def _from_timm(name: str) -> Any:
    return import_module("timm").create_model(name)


def _unet() -> Any:
    twins.tune(model := twins.on_torch(unet).UNet(), channels_last=False)
    return model


class _SentenceClassifier(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        transformers = import_module("transformers")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(_SENTENCES)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> Any:
        return self.model(input_ids=tokens, attention_mask=mask).logits


WORKLOADS = {
    **{name: Workload("timm", partial(_from_timm, name), (8, 3, 224, 224)) for name in _TIMM},
    "unet": Workload("torch", _unet, (4, 3, 256, 256)),
    "minilm": Workload("transformers", _SentenceClassifier, (16, 64)),
}
