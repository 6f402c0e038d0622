"""Names that are imported on first use behave as if they had always been there."""

import pickle
import subprocess
import sys

import pytest

import wingrad as wg

RACE = """
import sys
from concurrent.futures import ThreadPoolExecutor

import wingrad as wg

sys.setswitchinterval(1e-4)
with ThreadPoolExecutor(len(sys.argv)) as threads:
    list(threads.map(lambda use: eval(use, {"wg": wg}), sys.argv[1:]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "uses",
    [
        ["wg.optim.SGD", "wg.nn.functional.relu", "wg.Trainer", "wg.utils.data.DataLoader"],
        ["wg.ones(300, 300).exp()", "wg.ones(3).unique()", "wg.ones(3) * 1j", "wg.linalg.inv"],
    ],
)
def test_threads_may_race_to_the_first_use(uses):
    subprocess.run([sys.executable, "-c", RACE, *uses], check=True, timeout=120)


def test_functions_and_methods_reach_spawned_workers():
    for each in wg.median, wg.linalg.norm, wg.Tensor.sum, wg.Tensor.median:
        assert pickle.loads(pickle.dumps(each)) is each
