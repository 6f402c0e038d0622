"""Models as transformers publishes them: a config.json with a model_type, and safetensors."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

from wingrad import nn
from wingrad.data.preprocessing import Preprocessing
from wingrad.errors import ArgumentError
from wingrad.models.pretrained import Pretrained, class_count, config_text
from wingrad.models.text.inputs import TextInputs
from wingrad.models.text.pooling import SentenceEmbedding, has_modules, sentence_embedding
from wingrad.models.text.published import read_tokenizer, tokenizer_files
from wingrad.models.transformers import bert, processor, resnet, vit
from wingrad.models.transformers.architecture import Architecture
from wingrad.models.transformers.checkpoint import fill

ARCHITECTURES: dict[str, type[Architecture]] = {
    "bert": bert.Bert,
    "camembert": bert.Camembert,
    "dinov2": vit.Dinov2,
    "dinov2_with_registers": vit.Dinov2WithRegisters,
    "distilbert": bert.DistilBert,
    "mpnet": bert.MPNet,
    "resnet": resnet.ResNet,
    "roberta": bert.Roberta,
    "vit": vit.ViT,
    "xlm-roberta": bert.XlmRoberta,
}

_SINGLE_LABEL = "single_label_classification"
_OF_CROSS_ENCODERS = ("sbert_ce_default_activation_function", "sentence_transformers")
# These describe the published head, or how it is used, and would be wrong for a new one.
_OF_THE_OLD_HEAD = ("_num_labels", "finetuning_task", "num_labels", *_OF_CROSS_ENCODERS)


class TransformersModel(Pretrained):
    """Only a classifier of whole photos or texts has a head here. Any other gives features."""

    _new_size: int | None = None  # to which a ViT's stored positions are interpolated

    def _read(self, config: dict[str, Any]) -> None:
        self.architecture = str(config["model_type"])
        if self.architecture not in ARCHITECTURES:
            raise ArgumentError(
                f"it describes a {self.architecture}, and only these of transformers' models are "
                f"supported: {', '.join(ARCHITECTURES)}; export any other to ONNX, with "
                "`optimum-cli export onnx` or torch.onnx.export, and give that file"
            )
        self._network = network = ARCHITECTURES[self.architecture].of(config)
        self.takes, self.tuning = network.takes, network.tuning
        # RoBERTa's relatives are often saved under each other's names.
        alike = {x.classifier_class for x in ARCHITECTURES.values() if x.prefix == network.prefix}
        is_classifier = not alike.isdisjoint(config.get("architectures") or ())
        self.num_classes, self._names = _labels(config) if is_classifier else (0, None)
        if isinstance(network, vit.ViT):
            self.size_step = network.patch_size

    @cached_property
    def preprocessing(self) -> Preprocessing:  # type: ignore[override]
        """Read when it is first needed: a folder without it still has a network."""
        if self.takes != "photos":
            raise AttributeError(f"{os.fspath(self.source)} takes texts: it has no preprocessing")
        return processor.read_preprocessing(self.source, self.architecture)

    def tokenizer(self) -> TextInputs:
        if self.takes != "texts":
            return super().tokenizer()
        return TextInputs(read_tokenizer(self.source, self.max_length))

    @property
    def gives(self) -> Literal["classes", "features", "masks", "scores"]:
        """A head that does not choose one class gives scores, whose softmax would mislead."""
        chooses = self._config.get("problem_type") in (None, _SINGLE_LABEL) and self.num_classes > 1
        return "scores" if self.num_classes and not chooses else super().gives

    def class_names(self) -> list[str] | None:
        """Whatever shows a model's answers asks for these, and gives it one text at a time."""
        names = super().class_names()
        if self.gives == "scores" and not self._config.keys().isdisjoint(_OF_CROSS_ENCODERS):
            raise ArgumentError(
                f"{os.fspath(self.source)} is a cross-encoder, whose score means something only "
                "for a pair of texts; give the pair's token ids, mask and token types to "
                "wg.models.from_pretrained(source), or train a new head with wingrad train"
            )
        return None if self.gives == "scores" and names and names[0] == "LABEL_0" else names

    def _load(self, num_classes: int | None) -> nn.Module:
        network, classes = self._network, num_classes or self.num_classes
        model = network.classifier(classes) if classes else network.backbone()
        new, optional = (network.head, network.neck) if num_classes else (None, None)
        fill(model, self.source, network.prefix, new, optional)
        if self._new_size:
            backbone: Any = model.get_submodule(network.prefix) if classes else model
            side = self._new_size // self.size_step
            backbone["positions"] = nn.Parameter(backbone.positions(side, side).detach())
        if not classes and self.takes == "texts" and has_modules(self.source):
            return sentence_embedding(self.source, model)
        return model

    def encoder(self) -> nn.Module:
        model = self.model()
        gives_tokens = isinstance(model, bert.TextEncoder)
        return SentenceEmbedding(model).eval() if gives_tokens else model

    def resized(self, size: int) -> Self:
        if self.takes != "photos":
            return super().resized(size)
        if isinstance(self._network, vit.ViT) and size < self.size_step:
            raise ArgumentError(
                f"{os.fspath(self.source)} cuts photos into patches of {self.size_step} pixels, so "
                f"the size cannot be {size}; give a multiple of {self.size_step}"
            )
        other = copy(self)
        other.preprocessing = replace(self.preprocessing, size=size, crop_pct=1.0)
        # In transformers, DINOv2 interpolates its positions at each call, but ViT takes one size.
        if self.architecture == "vit":
            other._new_size, other._config = size, self._config | {"image_size": size}
        return other

    def tuned_files(self, classes: Sequence[str]) -> dict[str, str]:
        config = {key: x for key, x in self._config.items() if key not in _OF_THE_OLD_HEAD}
        config |= {key: "float32" for key in ("dtype", "torch_dtype") if key in config}
        config |= {
            "architectures": [self._network.classifier_class],
            "problem_type": _SINGLE_LABEL,
            "id2label": dict(enumerate(classes)),
            "label2id": {name: number for number, name in enumerate(classes)},
        }
        files = {"config.json": config_text(config, classes)}
        if self.takes == "photos":
            return files | {processor.FILE: processor.processor_text(self.preprocessing)}
        return files | tokenizer_files(self.source, self.max_length)


def _labels(config: Mapping[str, Any]) -> tuple[int, list[str] | None]:
    """The number of a classifier's outputs, and their names if the config has them."""
    labels = config.get("id2label")
    if labels is None:
        return class_count(config.get("num_labels", 2), least=0), None
    if not isinstance(labels, dict) or set(labels) != set(map(str, range(len(labels)))):
        raise ArgumentError("id2label must map each class's number, from 0 on, to its name")
    return len(labels), [str(labels[str(number)]) for number in range(len(labels))] or None
