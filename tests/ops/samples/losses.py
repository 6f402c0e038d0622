import numpy as np
from ops.samples import Sample, normal, uniform

import wingrad as wg


def binary(m, p, target):
    return m.nn.functional.binary_cross_entropy(p, target, reduction="none")


def binary_with_fixed_target(m, p, target):
    return binary(m, p, target.to(p.dtype))


def ctc(m, x, *targets_and_lengths):
    log_probs = x.transpose(0, 1).log_softmax(2)
    return m.nn.functional.ctc_loss(log_probs, *targets_and_lengths, reduction="none")


SAMPLES = [
    Sample("ctc", ctc, normal(2, 4, 3), [[1, 1], [2, 0]], [4, 3], [2, 1], symbolic=range(4)),
    Sample("binary", binary, uniform(0.1, 0.9, 3, 4), uniform(0, 1, 3, 4)),
    Sample("binary_scalar", binary, 0.3, 0.8),
    Sample("binary_empty", binary, uniform(0, 1, 0, 2), uniform(0, 1, 0, 2)),
    Sample(
        "binary_saturated",
        binary_with_fixed_target,
        np.array([0, 0, 1, 1, 1e-41, 1e-41, 1e-20]),  # the reciprocal of 1e-41 overflows float32
        np.array([0, 1, 0, 1, 0, 1, 1]),
        smooth=False,
        order=1,
    ),
    Sample("binary_of_logits", binary, [-2.0], [0.0], error=wg.ArgumentError, match="with_logits"),
    Sample("binary_of_bytes", binary, [0.5], [255.0], error=wg.ArgumentError, match="holds 255"),
]
