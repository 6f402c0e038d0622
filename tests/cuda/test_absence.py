"""Each thing that can be missing has its own message, with the remedy."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

import wingrad as wg
from wingrad.backends.cuda import driver


class CudaError(RuntimeError):
    def __init__(self, status):
        self.status = status


def cupy_with(version, status):
    def count():
        raise CudaError(status)

    runtime = SimpleNamespace(
        driverGetVersion=lambda: version, getDeviceCount=count, CUDARuntimeError=CudaError
    )
    return SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))


@pytest.mark.parametrize(
    ("cupy", "message"),
    [
        (None, r"needs cupy: .*pip install 'cupy-cuda13x\[ctk\]"),
        (cupy_with(0, 35), "no NVIDIA driver: install it"),
        (cupy_with(12040, 35), "too old.*cupy-cuda12x"),
        (cupy_with(13000, 100), "finds no GPU; check CUDA_VISIBLE_DEVICES=''"),
        (cupy_with(13000, 999), "cannot start.*nvidia-smi"),
    ],
)
def test_the_message_names_what_is_missing(cupy, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for name in ("cupy", "gpu_count"):
        monkeypatch.setattr(driver, name, getattr(driver, name).__wrapped__)
    assert not wg.cuda.is_available() and wg.cuda.device_count() == 0
    wg.cuda.empty_cache()
    for attempt in (wg.ones(1).cuda, wg.nn.Linear(1, 1).cuda, wg.cuda.synchronize):
        with pytest.raises(wg.WingradError, match=message):
            attempt()


def test_work_on_the_cpu_loads_nothing_of_cuda():
    program = (
        "import sys, wingrad as wg; wg.ones(2).sum(); "
        "print([name for name in sys.modules if 'cupy' in name or 'backends.cuda' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
