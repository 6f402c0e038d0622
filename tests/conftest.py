import os

import pytest

import wingrad as wg

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(autouse=True)
def _same_random_numbers_in_any_order():
    wg.manual_seed(0)
