import pytest
from devices import make_default

import wingrad as wg


@pytest.fixture
def on_gpu(monkeypatch):
    make_default("cuda", monkeypatch)


@pytest.fixture
def tf32():
    wg.set_float32_matmul_precision("high")
    yield
    wg.set_float32_matmul_precision("highest")
