"""The networks that are timed, and the same weights for every runtime."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from wingrad.bench import unet3d
from wingrad.bench.frameworks import OURS, Framework, to_array
from wingrad.bench.options import NetworkName
from wingrad.core.op import Array
from wingrad.core.spec import Shape
from wingrad.models import resnet, unet, vgg


@dataclass(frozen=True)
class Network:
    source: ModuleType
    make: Callable[[Any], Any]  # the model, from `source` or from its PyTorch copy
    side: int
    training_batch: int
    leading: Shape = (3,)  # the sizes of a sample before its height and width

    def build(self) -> Any:
        """Wingrad's model, with seeded random weights."""
        OURS.api.manual_seed(0)
        model = self.make(self.source)
        # A fresh batch-norm does nothing, so a runtime that folded it wrongly would still pass.
        random, weights = np.random.default_rng(0), {}
        for name, layer in model.named_modules():
            if isinstance(layer, OURS.api.nn.BatchNorm2d | OURS.api.nn.BatchNorm3d):
                for key, low, high in _BATCH_NORM_RANGES:
                    values = random.uniform(low, high, layer.num_features).astype(np.float32)
                    if key == "weight" and name.endswith(".bn3"):
                        values *= _BOTTLENECK_GAIN
                    weights[f"{name}.{key}"] = OURS.api.tensor(values)
        model.load_state_dict(weights, strict=False)
        return model

    def twin(self, model: Any, framework: Framework) -> Any:
        """The PyTorch twin of Wingrad's `model`, with its weights."""
        from wingrad.bench import twins

        twin = self.make(twins.on_torch(self.source))
        weights = model.state_dict().items()
        twin.load_state_dict({key: framework.api.tensor(to_array(value)) for key, value in weights})
        twins.tune(twin, framework.channels_last)
        return twin


_BATCH_NORM_RANGES = (
    ("weight", 0.5, 1.0),
    ("bias", -0.1, 0.1),
    ("running_mean", -0.1, 0.1),
    ("running_var", 0.5, 1.0),
)

# Small, as in a trained network. At full strength, rounding errors grow from block to block until
# no two implementations agree on ResNet-50's gradients.
_BOTTLENECK_GAIN = 0.1

NETWORKS = {
    NetworkName.RESNET18: Network(resnet, lambda source: source.resnet18(), 224, 16),
    NetworkName.RESNET50: Network(resnet, lambda source: source.resnet50(), 224, 16),
    # Without dropout, so that the frameworks' training steps can be compared.
    NetworkName.VGG16: Network(vgg, lambda source: source.vgg16(dropout=0.0), 224, 4),
    NetworkName.UNET: Network(unet, lambda source: source.UNet(), 256, 4),
}
UNET_3D = Network(unet3d, lambda source: source.UNet3d(), 64, 2, leading=(1, 32))


def feed(framework: Framework, nchw: Array) -> Any:
    """A network's input tensor from the caller's NCHW array. This is part of the time."""
    api = framework.api
    if framework.is_ours:
        return api.tensor(nchw)
    last = api.channels_last_3d if nchw.ndim == 5 else api.channels_last
    order = last if framework.channels_last else api.contiguous_format
    return api.from_numpy(nchw).contiguous(memory_format=order)
