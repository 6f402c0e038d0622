import os
import signal

import pytest

import wingrad as wg

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A shell starts a background job with Ctrl-C ignored, which the tests of Ctrl-C would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _same_random_numbers_in_any_order():
    wg.manual_seed(0)
