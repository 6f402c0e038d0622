from functools import partial

import numpy as np
from ops.samples import Sample, integers, normal

import wingrad as wg


def functional(name, *arguments, **options):
    return lambda m, *tensors: getattr(m.nn.functional, name)(*tensors, *arguments, **options)


ACTIVATIONS = {
    name: functional(name)
    for name in [
        "relu",
        "leaky_relu",
        "elu",
        "selu",
        "celu",
        "gelu",
        "silu",
        "mish",
        "sigmoid",
        "tanh",
        "softplus",
        "logsigmoid",
        "hardtanh",
        "relu6",
        "hardsigmoid",
        "hardswish",
    ]
} | {
    "leaky_relu_steep": functional("leaky_relu", -1.5),
    "elu_alpha": functional("elu", 0.3),
    "celu_alpha": functional("celu", 0.25),
    "gelu_tanh": functional("gelu", approximate="tanh"),
    "softplus_sharp": functional("softplus", 3, 2),
    "hardtanh_bounds": functional("hardtanh", 0.5, 2),
    "softmax": functional("softmax", -1),
    "log_softmax": functional("log_softmax", -1),
}
# PyTorch's own gradients are the less exact: the first rounds 1/6 to float32, the second cancels.
ORACLES = {
    "hardsigmoid": lambda m, x: m.nn.functional.relu6(x + 3) / 6,
    "gelu_tanh": lambda m, x: ACTIVATIONS["gelu_tanh"](m, x.double()).to(x.dtype),
}
KINKS = np.array([-3.0, -1, 0, 0.5, 1, 2, 3, 6])
EXTREMES = np.array([-1e4, -200, -88, -30, -1e-20, 1e-20, 30, 88, 200, 1e4])

SAMPLES = []
for name, call in ACTIVATIONS.items():
    sample = partial(Sample, oracle=ORACLES.get(name))
    SAMPLES += [
        # 210 elements fill several vectors of every width, and leave a remainder.
        sample(name, call, normal(2, 3, 5, 7) * 3),
        sample(f"{name}_of_scalar", call, normal()),
        sample(f"{name}_empty", call, normal(0, 3)),
        sample(f"{name}_kinks", call, KINKS, smooth=False),
        sample(f"{name}_extremes", call, EXTREMES, smooth=False),
        sample(f"{name}_nan", call, [np.nan, 1.0], order=0),
    ]
for name in ("softmax", "log_softmax"):
    masked = np.array([[0, -np.inf, 1], [-np.inf] * 3, [np.inf, 0, 0]])
    SAMPLES += [
        Sample(f"{name}_channels", functional(name, 1), normal(2, 19, 3, 2)),
        Sample(f"{name}_batch", functional(name, 0), normal(4, 3)),
        Sample(f"{name}_empty_axis", functional(name, 1), normal(3, 0)),
        Sample(f"{name}_masked", functional(name, 1), masked, smooth=False),
        Sample(f"{name}_half", functional(name, 1), normal(3, 9).astype("f2")),
        Sample(f"{name}_bad_dim", functional(name, 2), normal(3, 4), error=wg.IndexingError),
        Sample(f"{name}_bad_dtype", functional(name, 0), [1, 2], error=wg.DTypeError),
    ]

SAMPLES += [
    Sample(
        "infinities", lambda m, x: (x.relu(), x.sigmoid(), x.tanh()), [np.inf, -np.inf], order=0
    ),
    Sample("integers", lambda m, x: (x.relu(), x.sigmoid(), x.tanh()), integers(-3, 4, 9)),
    Sample("softmax_dtype", lambda m, x: x.softmax(0, dtype=m.float64), integers(-3, 4, 9)),
    Sample("prelu", functional("prelu"), normal(2, 3, 4), normal(3)),
    Sample("prelu_shared", functional("prelu"), normal(5), normal(1)),
    Sample("prelu_bad", functional("prelu"), normal(2, 3), normal(2), error=wg.ShapeError),
    Sample("gelu_bad", functional("gelu", approximate="erf"), normal(2), error=wg.ArgumentError),
    Sample("hardtanh_bad", functional("hardtanh", 1, -1), normal(2), error=wg.ArgumentError),
]
