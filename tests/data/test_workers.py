import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import wingrad as wg
from wingrad import data

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")


class Calls(data.Dataset):
    def __init__(self, function, size=6):
        self.function, self.size = function, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)


def loader(function, size=6, **options):
    return data.DataLoader(Calls(function, size), None, num_workers=2, **options)


def soon(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def is_running(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@pytest.fixture(autouse=True)
def _no_worker_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


def test_results_keep_their_order_though_one_worker_is_slow():
    assert list(loader(lambda index: time.sleep(0.02 * (index % 2 == 0)) or index)) == [*range(6)]


def test_workers_know_who_they_are_and_compute_on_one_thread():
    started = []

    def describe(_):
        info = data.get_worker_info()
        return [info.id, info.num_workers, wg.get_num_threads(), started]

    batches = loader(describe, 4, worker_init_fn=started.append)
    assert list(batches) == [[0, 2, 1, [0]], [1, 2, 1, [1]]] * 2
    assert data.get_worker_info() is None


def test_workers_load_ahead_but_only_so_far(tmp_path):
    def large(index):
        (tmp_path / str(index)).touch()
        return np.zeros(2**18)

    batches = iter(loader(large, 50, prefetch_factor=3))
    next(batches)
    assert soon(lambda: len(os.listdir(tmp_path)) >= 7)
    time.sleep(0.05)
    assert len(os.listdir(tmp_path)) == 7


def test_tasks_and_batches_larger_than_a_pipe_do_not_jam_it():
    batches = data.DataLoader(data.TensorDataset(wg.arange(600_000)), 150_000, num_workers=1)
    assert wg.equal(wg.cat([column for (column,) in batches]), wg.arange(600_000))


class TwoPartError(KeyError):
    def __init__(self, what, where):
        super().__init__(f"{what} in {where}")


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [
        (ValueError("bad row"), ValueError, "bad row"),
        (FileNotFoundError(2, "No file", "a.txt"), FileNotFoundError, "a.txt"),
        (TwoPartError("gap", "row 3"), KeyError, "TwoPartError.*gap in row 3"),
    ],
)
def test_an_exception_comes_back_in_its_place(error, kind, message):
    def fail_on_three(index):
        if index == 3:
            raise error
        return index

    seen = []
    with pytest.raises(kind, match=message) as caught:
        seen.extend(loader(fail_on_three))
    assert seen == [0, 1, 2] and "fail_on_three" in caught.value.__notes__[-1]


def test_a_batch_that_cannot_be_sent_raises():
    with pytest.raises(TypeError, match="pickle 'generator'"):
        list(loader(lambda _: (each for each in ())))


@pytest.mark.parametrize(
    ("die", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "signal 9; if memory ran out"),
        (lambda: os._exit(3), "status 3"),
        (sys.exit, "status 0"),
    ],
)
def test_a_worker_that_dies_raises(die, message):
    with pytest.raises(wg.WingradError, match=f"worker 1 .*{message}"):
        list(loader(lambda index: die() if index == 3 else index))


def test_a_worker_that_is_killed_in_the_middle_of_a_batch_raises():
    batches = iter(loader(lambda _: (os.getpid(), bytes(2**22))))
    pid, _ = next(batches)
    time.sleep(0.05)
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(wg.WingradError, match="signal 9"):
        list(batches)


def test_a_stuck_worker_meets_the_timeout():
    with pytest.raises(wg.WingradError, match="timeout"):
        list(loader(lambda _: time.sleep(60), timeout=0.05))


def test_workers_ignore_sigint_and_die_of_sigterm_whatever_the_parent_does():
    assert len(list(loader(lambda _: signal.raise_signal(signal.SIGINT)))) == 6
    previous = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        with pytest.raises(wg.WingradError, match="signal 15"):
            list(loader(lambda _: signal.raise_signal(signal.SIGTERM)))
    finally:
        signal.signal(signal.SIGTERM, previous)


def test_breaking_out_ends_even_busy_workers():
    pids = []
    for pid in loader(lambda index: os.getpid() if index < 2 else time.sleep(60)):
        pids.append(pid)
        if len(pids) == 2:
            break
    assert not any(map(is_running, pids))


def test_workers_exit_when_their_parent_is_killed():
    script = """
import os, time
from wingrad import data
load = lambda batch: os.getpid() if batch[0] < 2 else time.sleep(60)
for pid in data.DataLoader(range(9), num_workers=2, collate_fn=load):
    print(pid, flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        pids = [int(parent.stdout.readline()) for _ in range(2)]
        assert all(map(is_running, pids))
        parent.kill()
    assert soon(lambda: not any(map(is_running, pids)))


def test_spawned_workers_give_the_same_batches():
    def batches(**options):
        wg.manual_seed(0)
        return [batch.tolist() for batch in data.DataLoader(range(9), 4, True, **options)]

    assert batches(num_workers=1, multiprocessing_context="spawn") == batches()


def test_memory_and_open_files_stay_flat():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    files = len(os.listdir("/proc/self/fd"))
    batches = loader(lambda _: (resident_bytes(), wg.ones(2**15)), 2000)
    sizes = np.array([(resident_bytes(), in_worker) for in_worker, _ in batches])
    assert (sizes[-1] - sizes[201] < 2**23).all()  # of 250 MiB that went by
    assert len(os.listdir("/proc/self/fd")) <= files
