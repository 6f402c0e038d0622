"""The Fourier transform."""

from __future__ import annotations

from wingrad.onnx.exporters.draft import Draft, Wire, exporter
from wingrad.ops.fourier import FOURIER


@exporter(FOURIER)
def _fourier(g: Draft, x: Wire, *, inverse: bool) -> Wire:
    return g.add("DFT", x, axis=x.ndim - 2, inverse=int(inverse))
