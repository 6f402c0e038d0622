import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

import wingrad as wg
from wingrad.interop import accelerate, threads


@pytest.fixture(autouse=True)
def _unequal_thread_counts():
    ours, theirs = wg.get_num_threads(), torch.get_num_threads()
    wg.set_num_threads(3)  # which also ends the workers that the pool had
    torch.set_num_threads(2)
    yield
    wg.set_num_threads(ours)
    torch.set_num_threads(theirs)


@pytest.fixture
def case():
    layer, x = torch.nn.Conv2d(32, 32, 3).requires_grad_(False), torch.randn(4, 32, 32, 32)
    expected = layer(x)
    return accelerate(layer), x, expected


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_the_kernels_run_on_pytorchs_threads(case, kernels_run):
    layer, x, expected = case
    before = set(os.listdir("/proc/self/task"))
    assert_close(layer(x), expected)
    assert kernels_run and set(os.listdir("/proc/self/task")) <= before


def test_the_loan_is_for_one_thread_and_one_block():
    with pytest.raises(KeyError), threads.pytorch_threads(), ThreadPoolExecutor() as other:
        assert (wg.get_num_threads(), other.submit(wg.get_num_threads).result()) == (2, 3)
        raise KeyError
    assert wg.get_num_threads() == 3


def test_without_openmp_wingrads_own_pool_serves(case, monkeypatch):
    layer, x, expected = case
    monkeypatch.setattr(threads, "_openmp", lambda: None)
    assert_close(layer(x), expected)


def test_several_callers_at_once(case):
    layer, x, expected = case
    with ThreadPoolExecutor(3) as callers:
        assert_close(list(callers.map(layer, [x] * 9)), [expected] * 9)


def test_forked_loader_workers(case):
    layer, x, expected = case
    layer(x)  # the parent's workers exist, and the child's do not
    loader = DataLoader(
        [x], None, collate_fn=layer, num_workers=1, multiprocessing_context="fork", timeout=600
    )
    assert_close(list(loader), [expected])
