import os
import signal

import pytest
from devices import make_default, why_no_gpu

import wingrad as wg

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A shell starts a background job with Ctrl-C ignored, which the tests of Ctrl-C would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _same_random_numbers_in_any_order():
    wg.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Runs a test once on each device."""
    if request.param != "cpu":
        make_default(request.param, monkeypatch)
    return request.param


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(why_no_gpu())
