from ops.samples import Sample, normal

import wingrad as wg
from wingrad.core.dispatch import apply
from wingrad.ops.fourier import FOURIER


def transform(name, x, inverse=False, **options):
    def oracle(m, x):
        signal = m.complex(x[..., 0], x[..., 1])
        return m.view_as_real(m.fft.ifft(signal) if inverse else m.fft.fft(signal))

    def call(m, x):
        return apply(FOURIER, x, inverse=inverse)

    return Sample(name, call, x, **{"oracle": oracle} | options)


SAMPLES = [
    transform("forward", normal(3, 8, 2)),
    transform("inverse", normal(2, 3, 7, 2), inverse=True),
    transform("real", normal(3, 8, 1), oracle=False, error=wg.ShapeError),
]
