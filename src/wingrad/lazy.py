"""The names of `wingrad` that are imported on first use, so that `import wingrad` stays quick."""

from __future__ import annotations

import sys
from functools import cache
from inspect import ismodule
from typing import Any

from wingrad import pytorch
from wingrad.core import public as core
from wingrad.core.keywords import publish
from wingrad.importing import import_in_turn
from wingrad.ops import public as ops

_PACKAGES = (
    "accelerator", "amp", "ao", "autograd", "backends", "compiler", "cuda", "data", "distribute",
    "distributed", "distributions", "fft", "fx", "interop", "io", "jit", "linalg", "models", "nn",
    "onnx", "optim", "plan", "profiler", "random", "signal", "special", "testing", "train", "utils",
)  # fmt: skip
_NAMES = {
    name: home
    for home, names in {
        "amp": "GradScaler autocast get_autocast_dtype is_autocast_enabled",
        "autograd.functional": "grad",
        "backends.cpu.runtime": "get_num_threads set_num_threads",
        "compositions": "ComplexTensor",
        "compiler": "_assert _check",
        "graph": "Graph Session Variable compile cond constant function gradients identity "
        "name_scope placeholder while_loop",
        "io": "load save",
        "nn.functional": "adaptive_avg_pool1d avg_pool1d bilinear celu channel_shuffle conv1d "
        "conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d cosine_similarity "
        "hardshrink max_pool1d max_pool2d max_pool3d pairwise_distance pdist prelu rms_norm "
        "selu threshold",
        "nn.functional.twins": "batch_norm dropout embedding group_norm instance_norm layer_norm",
        "quantization": "quantize",
        "train": "Trainer",
    }.items()
    for name in names.split()
}


def _names_in(namespace: dict[str, Any]) -> list[str]:
    return [name for name, value in namespace.items() if name[0] != "_" and not ismodule(value)]


def publish_ops() -> None:
    publish(vars(sys.modules["wingrad"]), _names_in(vars(ops)))


@cache
def _compositions() -> dict[str, Any]:
    found = vars(import_in_turn("wingrad.compositions")) | {"__name__": "wingrad"}
    publish(found, names := _names_in(found))
    return {name: found[name] for name in names}


def public_names() -> list[str]:
    names = {*core.__all__, *_names_in(vars(ops)), *_PACKAGES, *_NAMES, *_compositions()}
    return sorted(name for name in names if name[0] != "_")


def member(name: str) -> Any:
    if name == "__all__":
        return public_names()
    if name in _NAMES:
        return getattr(import_in_turn(f"wingrad.{_NAMES[name]}"), name)
    if name.startswith("_foreach_"):
        return import_in_turn("wingrad.foreach").function(name)
    if name in pytorch.names_in("torch") and name not in _PACKAGES and name in _compositions():
        return vars(sys.modules["wingrad"]).setdefault(name, _compositions()[name])
    return pytorch.member("wingrad", name)
