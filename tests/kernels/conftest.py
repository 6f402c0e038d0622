import pytest
import torch

import wingrad as wg
from wingrad.backends.cpu import runtime


@pytest.fixture(autouse=True, scope="module")
def _pytorch_on_one_thread():
    """Its threads wait for each other by spinning, which on a busy machine outlasts the work."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(params=runtime.instruction_sets())
def each_instruction_set(request):
    with runtime.use_instruction_set(request.param):
        yield


@pytest.fixture
def threads():
    before = wg.get_num_threads()
    yield wg.set_num_threads
    wg.set_num_threads(before)


@pytest.fixture
def each_build(each_instruction_set, threads):
    """Each instruction set, on a number of threads that divides little."""
    threads(3)
