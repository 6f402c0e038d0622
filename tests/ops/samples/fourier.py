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


def on_pairs(name, function, *inputs, **options):
    """A function of complex tensors."""

    def call(m, *pairs):
        result = function(m, *(m.complex(x[..., 0], x[..., 1]) for x in pairs))
        return m.view_as_real(result) if result.is_complex() else result

    return Sample(name, call, *inputs, **options)


SAMPLES += [
    on_pairs("product", lambda m, z, w: z * w, normal(3, 4, 2), normal(4, 2)),
    on_pairs("magnitude", lambda m, z: z.abs(), normal(3, 4, 2)),
    on_pairs("half_even", lambda m, z: m.fft.rfft(z.real), normal(3, 8, 2)),
    on_pairs("half_odd", lambda m, z: m.fft.rfft(z.real), normal(3, 5, 2)),
    on_pairs("from_half_even", lambda m, z: m.fft.irfft(z), normal(3, 5, 2)),
    on_pairs("from_half_odd", lambda m, z: m.fft.irfft(z, 5), normal(3, 4, 2)),
]
