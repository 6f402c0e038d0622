"""Threads, processes and settings."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import wingrad as wg
import wingrad.nn.functional as F
from kernels.harness import native, normal
from kernels.pool import allocate
from wingrad.backends.cpu import runtime
from wingrad.ops.linalg import MATMUL

X, WEIGHT = normal((4, 35, 19, 17), 0), normal((37, 35, 3, 3), 1)


def training_step():
    """The bytes of a result and of two gradients, by way of most kernels."""
    x, weight = (wg.tensor(array, requires_grad=True) for array in (X, WEIGHT))
    y = F.batch_norm(F.conv2d(x, weight, padding=1), None, None, training=True)
    rows = F.max_pool2d(F.gelu(y), 3, 2).flatten(1)
    (rows @ rows.T / 1000).log_softmax(1)[:, 0].sum().backward()
    return b"".join(tensor.detach().numpy().tobytes() for tensor in (y, x.grad, weight.grad))


def test_python_threads_at_once_get_the_bits_of_one_alone(threads):
    threads(3)
    expected = training_step()
    with ThreadPoolExecutor(4) as pool:
        results = [pool.submit(training_step) for _ in range(24)]
    assert all(result.result() == expected for result in results)


def test_the_thread_count_may_change_while_another_thread_computes(threads):
    x, weight = wg.ones(4, 35, 19, 17), wg.ones(37, 35, 1, 1)
    with ThreadPoolExecutor(1) as pool:
        results = [pool.submit(F.conv2d, x, weight) for _ in range(100)]
        while not results[-1].done():
            threads(wg.get_num_threads() % 4 + 1)
    assert all((result.result() == 35).all() for result in results)


def test_a_kernel_lets_other_python_threads_run():
    a, b = normal((2, 200, 200), 0)
    gate, seen = threading.Lock(), []
    gate.acquire()
    other = threading.Thread(target=lambda: seen.append(gate.acquire()))
    interval = sys.getswitchinterval()
    # The interpreter now never takes the GIL from this thread, so only the kernel can give it up.
    sys.setswitchinterval(1000)
    try:
        other.start()
        gate.release()
        deadline = time.monotonic() + 300
        while not seen and time.monotonic() < deadline:
            native(MATMUL, a, b)
        assert seen
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
@pytest.mark.parametrize("while_computing", [False, True])
def test_a_forked_child_computes(threads, while_computing):
    threads(3)
    expected, stop = training_step(), threading.Event()

    def keep_computing():
        x, weight = wg.tensor(X), wg.tensor(WEIGHT)
        while while_computing and not stop.is_set():
            F.conv2d(x, weight)

    def check():
        assert training_step() == expected
        wg.set_num_threads(2)

    with ThreadPoolExecutor(1) as pool:
        computing = pool.submit(keep_computing)
        try:
            for _ in range(5):
                child = multiprocessing.get_context("fork").Process(target=check)
                child.start()
                child.join(600)
                status = child.exitcode
                child.kill()
                assert status == 0
        finally:
            stop.set()
    computing.result()
    assert training_step() == expected


GROUPS, CPU = "proc/self/cgroup", "sys/fs/cgroup/cpu,cpuacct"
VERSION_1 = {GROUPS: "5:memory:/job\n4:cpu,cpuacct:/job\n1:name=systemd:/job"}


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 50000}


def siblings(lists):
    path = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return {path.format(cpu): text for cpu, text in lists.items()}


MACHINES = {
    "affinity": ({}, 6),
    "siblings": (siblings({0: "0,8", 8: "0,8", 1: "1,9", 9: "1,9", 2: "2,10", 3: "3,11"}), 4),
    "v2": ({GROUPS: "0::/", "sys/fs/cgroup/cpu.max": "250000 100000"}, 2),
    "v2_unlimited": ({GROUPS: "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, 6),
    "v2_under_a_core": ({GROUPS: "0::/", "sys/fs/cgroup/cpu.max": "10000 100000"}, 1),
    "v2_over_the_affinity": ({GROUPS: "0::/", "sys/fs/cgroup/cpu.max": "6400000 100000"}, 6),
    "v2_ancestor": (
        {
            GROUPS: "0::/pod/a:b",
            "sys/fs/cgroup/pod/cpu.max": "300000 100000",
            "sys/fs/cgroup/pod/a:b/cpu.max": "500000 100000",
        },
        3,
    ),
    "v1": (VERSION_1 | quota(f"{CPU}/job", 200000), 4),
    "v1_unlimited": (VERSION_1 | quota(f"{CPU}/job", -1), 6),
    "v1_mounted_as_the_root": (VERSION_1 | quota(CPU, 100000), 2),
}


@pytest.mark.parametrize(("files", "expected"), MACHINES.values(), ids=MACHINES)
def test_available_cores(files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3, 8, 9}, raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert runtime.available_cores(tmp_path) == expected


def started(prelude="", **variables):
    """What a fresh interpreter prints as its settings."""
    script = (
        "from wingrad.backends.cpu.runtime import *; print(instruction_set(), get_num_threads())"
    )
    environment = os.environ | {"WINGRAD_ISA": "", "WINGRAD_NUM_THREADS": ""} | variables
    command = [sys.executable, "-c", prelude + script]
    return subprocess.check_output(command, env=environment, text=True, timeout=600).split()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="the system has no affinity")
def test_the_default_is_the_fastest_build_on_the_permitted_cores():
    prelude = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert started(prelude) == [runtime.instruction_sets()[0], "1"]


def test_the_environment_overrides_the_defaults():
    slowest = runtime.instruction_sets()[-1]
    assert started(WINGRAD_ISA=slowest.upper(), WINGRAD_NUM_THREADS="7") == [slowest, "7"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("WINGRAD_ISA", "mmx"),
        *(("WINGRAD_NUM_THREADS", n) for n in ("0", "-1", "2.5", "x", "9999")),
    ],
)
@pytest.mark.usefixtures("threads")
def test_a_bad_variable_is_named(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(wg.WingradError, match=name) as caught:
        runtime._configure()
    assert value in str(caught.value)


@pytest.mark.parametrize("count", [0, -1, 10**30, 2.0, "2", None])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(wg.ArgumentError, match="from 1 to"):
        wg.set_num_threads(count)


def test_a_numpy_integer_is_a_thread_count(threads):
    threads(np.int64(3))
    assert wg.get_num_threads() == 3


def test_the_instruction_set_returns_after_an_error():
    before = runtime.instruction_set()
    with pytest.raises(KeyError), runtime.use_instruction_set(runtime.instruction_sets()[-1]):
        raise KeyError
    assert runtime.instruction_set() == before


def test_weights_that_change_under_another_build_are_packed_for_each():
    layer, x = wg.nn.Linear(35, 37), wg.tensor(normal((9, 35), 0))
    traced = wg.function(layer)
    with wg.no_grad():
        traced(x)
        layer.weight.mul_(2)
        with runtime.use_instruction_set(runtime.instruction_sets()[-1]):
            other = traced(x).numpy()
        for found in (other, traced(x).numpy()):
            np.testing.assert_allclose(found, layer(x).numpy(), atol=1e-5)


def test_live_arrays_never_share_a_block_of_the_pool():
    rng, live = np.random.default_rng(0), {}
    for mark in range(300):
        array = allocate(int(rng.choice([1, 1000, 20_000, 21_000, 600_000])))
        assert array.ctypes.data % 64 == 0
        array[:] = mark
        live[rng.integers(8)] = mark, array
        assert all(kept[0] == kept[-1] == value for value, kept in live.values())


def test_the_pool_splits_a_free_block_and_merges_its_parts_again():
    script = """if True:
        from pool import allocate
        start = allocate(4_000_000).ctypes.data
        parts = [allocate(900_000) for _ in range(4)]
        assert all(0 <= part.ctypes.data - start < 16_000_000 for part in parts)
        del parts
        assert allocate(4_000_000).ctypes.data == start
    """
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, timeout=600, check=True
    )


def test_the_pool_keeps_a_large_block_only_once_its_size_has_recurred():
    script = """if True:
        import psutil
        from pool import allocate
        resident = lambda: psutil.Process().memory_info().rss >> 20
        before = resident()
        allocate(50 << 20).fill(1)
        assert resident() < before + 50
        allocate(50 << 20).fill(1)
        assert resident() > before + 150
    """
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, timeout=600, check=True
    )


@pytest.mark.parametrize("floats", [2**55, 2**60, 2**61 - 1])
def test_an_impossible_allocation_raises(floats):
    with pytest.raises(MemoryError):
        allocate(floats)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can move pages")
def test_the_pool_assembles_a_block_from_scattered_idle_pages():
    script = """if True:
        import psutil
        from pool import allocate
        resident = lambda: psutil.Process().memory_info().rss >> 20
        parts = [allocate(2_000_000) for _ in range(16)]
        for mark, part in enumerate(parts):
            part.fill(mark)
        del parts[::2]
        before = resident()
        (whole := allocate(10_000_000)).fill(-1)
        assert resident() < before + 8
        assert [(part.min(), part.max()) for part in parts] == [(n, n) for n in range(1, 16, 2)]
    """
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, timeout=600, check=True
    )
