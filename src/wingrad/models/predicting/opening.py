"""The predictor for a folder, a hub name or an ONNX file."""

from __future__ import annotations

import os
import re
import warnings
from typing import TYPE_CHECKING

import numpy as np

from wingrad.core.device import DeviceLike
from wingrad.errors import ArgumentError, FileError, WingradError
from wingrad.models.hub import Source, is_onnx_file
from wingrad.models.predicting.masks import MaskPredictor
from wingrad.models.predicting.network import Network, OnnxNetwork
from wingrad.models.predicting.photos import PhotoPredictor
from wingrad.models.predicting.predictor import Predictor
from wingrad.models.predicting.texts import TextPredictor
from wingrad.models.pretrained import Pretrained
from wingrad.models.text.inputs import TextInputs

if TYPE_CHECKING:
    from wingrad.models.interface import Interface

NAME_OF_FEATURES = re.compile(r"(embed\w*|features?|poole[rd]\w*)$", re.IGNORECASE)
_BLANKS = {"photos": np.zeros((224, 224), np.uint8), "texts": "a"}


def open_predictor(model: Source, device: DeviceLike = None) -> Predictor:
    """For a folder, a hub name, or an ONNX file such as an export or an int8 file."""
    path = os.fspath(model)
    if is_onnx_file(path):
        from wingrad.models.interface import Interface

        return of_onnx(OnnxNetwork(path, device), Interface.of_file(path))
    return of_pretrained(Pretrained(model), device)


def of_pretrained(pretrained: Pretrained, device: DeviceLike = None) -> Predictor:
    names = _class_names(pretrained)
    module = pretrained.encoder() if pretrained.gives == "features" else pretrained.model()
    network = Network(module, device)
    if pretrained.takes == "texts":
        return TextPredictor(network, pretrained.gives, names, pretrained.tokenizer())
    if pretrained.masks is not None:
        return MaskPredictor(network, names, pretrained.preprocessing, pretrained.masks)
    return PhotoPredictor(network, pretrained.gives, names, pretrained.preprocessing)


def of_onnx(network: OnnxNetwork, interface: Interface) -> Predictor:
    """A file that gives one row of scores is taken for a classifier, unless its name says not."""
    if interface.masks and interface.preprocessing and interface.label_names:
        return MaskPredictor(
            network, interface.label_names, interface.preprocessing, interface.masks
        )
    predictor: Predictor
    if interface.tokenizer is None:
        read = interface.photo_reader(network.inputs)  # which checks the ports
        predictor = PhotoPredictor(network, "arrays", [], interface.preprocessing or read)
    else:
        tokenizer = TextInputs(interface.tokenizer, network.inputs)
        predictor = TextPredictor(network, "arrays", [], tokenizer, tokenizer.has_mask)

    names, width = interface.label_names, _width_of_row(predictor, network)
    if interface.scores:
        predictor.gives = "scores"
        predictor.class_names = names or _numbered(width or 1, "score")
    elif width is None:
        network.take_one_at_a_time()  # nothing says which axis of its outputs is the batch
    elif not names and NAME_OF_FEATURES.search(network.output_names[0]):
        predictor.gives = "features"
    elif names and len(names) != width:
        raise ArgumentError(
            f"the list of classes has {len(names)} names, but the model has {width} classes"
        )
    else:
        predictor.gives, predictor.class_names = "classes", names or _numbered(width)
    return predictor


def _width_of_row(predictor: Predictor, network: OnnxNetwork) -> int | None:
    """If all that it gives for a sample is one row of several floats."""
    if len(network.outputs) != 1:
        return None
    _, dtype, shape = network.outputs[0]
    if dtype is None or not dtype.is_floating_point:
        return None
    if shape is None or not all(isinstance(size, int) for size in shape[1:]):
        (result,) = predictor.results([_BLANKS[predictor.takes]])
        if isinstance(result, WingradError):
            return None
        (output,) = result.outputs.values()
        shape = (None, *output.shape[1:]) if output.shape[:1] == (1,) else ()
    match shape:
        case (rows, int(width), *rest):
            is_batch = not isinstance(rows, int) or rows in (1, network.batch_size)
            return width if is_batch and width > 1 and set(rest) <= {1} else None
    return None


def _class_names(pretrained: Pretrained) -> list[str]:
    try:
        names = pretrained.class_names() if pretrained.num_classes else None
    except FileError as error:
        warnings.warn(f"the classes get numbers in place of names: {error}", stacklevel=2)
        names = None
    noun = "score" if pretrained.gives == "scores" else "class"
    return names or _numbered(pretrained.num_classes, noun)


def _numbered(count: int, noun: str = "class") -> list[str]:
    return [f"{noun} {label}" for label in range(count)]
