import pytest

from wingrad.profiler import ranking
from wingrad.profiler.roofline import Roofline


@pytest.fixture(autouse=True)
def _a_known_roofline(monkeypatch):
    """1 TFLOP/s, 100 GB/s in cache and 10 outside, and a second for an op."""

    def known(device, threads):
        return Roofline(str(device), threads, 1e12, {1 << 20: 1e11, 1 << 26: 1e10}, 1.0)

    monkeypatch.setattr(ranking, "roofline_of", known)
