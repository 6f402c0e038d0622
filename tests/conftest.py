import os
import signal
from collections import namedtuple

import pytest
from devices import is_on_shim, make_default, why_no_gpu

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
    yield request.param
    if request.param != "cpu":
        wg.cuda.synchronize()  # or the next test would be blamed for a bad value


Outcome = namedtuple("Outcome", "status out err")


@pytest.fixture
def wingrad(capsys):
    """The command, which gives its exit status, its output and its errors."""
    from wingrad.cli import main

    def invoke(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        return Outcome(stopped.value.code, *capsys.readouterr())

    threads = wg.get_num_threads()
    yield invoke
    wg.set_num_threads(threads)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A GPU machine may be offline, and have no more than NumPy, CuPy and PyTorch."""
    report = yield
    missing = call.excinfo and call.excinfo.errisinstance(ModuleNotFoundError)
    if missing and item.get_closest_marker("gpu") and not is_on_shim():
        report.outcome, report.longrepr = "skipped", (*item.location[:2], str(call.excinfo.value))
    return report


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(why_no_gpu())
