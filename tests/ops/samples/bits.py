import numpy as np
from ops.samples import Sample, integers

import wingrad as wg
from wingrad.ops.cast import reinterpret

BITS = integers(2**29, 2**30, 3, 4).astype(np.int32)

SAMPLES = [
    Sample(
        "reinterpret",
        lambda m, x: reinterpret(x, m.float32),
        BITS,
        oracle=lambda m, x: x.view(m.float32),
    ),
    Sample(
        "reinterpret_as_wider",
        lambda m, x: reinterpret(x, m.int64),
        BITS,
        oracle=False,
        error=wg.DTypeError,
        match="another width",
    ),
]
