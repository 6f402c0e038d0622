"""Several real ranks give what one process gives, and that is what PyTorch gives."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch
from distribute import workloads
from distribute.workloads import ON_A_GPU, WORKLOADS

import wingrad as wg
from wingrad.distribute import gradients
from wingrad.distribute.group import Group
from wingrad.distribute.sharding import shards


@cache
def alone(run):
    return run(wg.distribute.MirroredStrategy(sync_batch_norm=True))


def assert_same_on(ranks, folder, chosen):
    first, *others = (wg.load(folder / f"{rank}.safetensors") for rank in range(ranks))
    for name, run in chosen.items():
        assert first[name].keys() == alone(run).keys()
        for key, expected in alone(run).items():
            expected, found = expected.cpu().numpy(), first[name][key].numpy()
            tolerance = 1e-5 if "float32" in name else 1e-9
            scale = np.abs(expected).max(initial=0)
            np.testing.assert_allclose(found, expected, 0, tolerance * scale, err_msg=(name, key))
            assert all(np.array_equal(other[name][key].numpy(), found) for other in others)


@pytest.mark.parametrize(
    ("ranks", "plain"), [(2, True), pytest.param(3, False, marks=pytest.mark.slow)]
)
def test_ranks_give_the_results_of_one_process(start, tmp_path, ranks, plain):
    start(ranks, "workloads.py", plain=plain).succeed()
    assert len(alone(WORKLOADS["float64, traced step"])["losses"]) == 50
    assert_same_on(ranks, tmp_path, WORKLOADS)


@pytest.mark.gpu
def test_gpus_give_the_results_of_one(start, tmp_path):
    if wg.cuda.device_count() < 2:
        pytest.skip("this needs two GPUs")
    start(2, "workloads.py", "cuda").succeed()
    assert_same_on(2, tmp_path, ON_A_GPU)


def test_one_process_gives_the_results_of_pytorch():
    model, _, loader = workloads.parts(wg.distribute.Strategy(), "float64")
    layers = torch.nn
    twin = layers.Sequential(
        *(layers.Conv2d(2, 16, 3, padding=1), layers.BatchNorm2d(16), layers.Tanh()),
        *(layers.Conv2d(16, 16, 3, bias=False), layers.BatchNorm2d(16), layers.ReLU()),
        *(layers.Flatten(), layers.Linear(256, 3)),
    ).double()
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=False):
        theirs.data = torch.tensor(ours.detach().numpy())
    optimizer, losses = torch.optim.SGD(twin.parameters(), 0.01, 0.9, weight_decay=0.01), []
    for x, y in (map(torch.tensor, (x.numpy(), y.numpy())) for _ in range(10) for x, y in loader):
        optimizer.zero_grad()
        (loss := torch.nn.functional.cross_entropy(twin(x), y)).backward()
        optimizer.step()
        losses.append(loss.item())
    found = alone(WORKLOADS["float64, traced step"])["losses"].numpy()
    np.testing.assert_allclose(found, losses, 1e-9)


def test_one_replica_needs_no_mpi():
    script = "import sys; sys.modules['mpi4py'] = None; import wingrad as wg; "
    script += "print(wg.distribute.MultiWorkerMirroredStrategy().num_replicas_in_sync)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"


def test_any_batch_is_split_evenly_and_in_order():
    random = np.random.default_rng(0)
    for count, size in random.integers(1, 20, (100, 2)).tolist():
        batch, found = {"x": np.arange(count), "names": list(map(str, range(count)))}, []
        for rank in range(size):
            group = Group()
            group.rank, group.size = rank, size
            found += [part for samples, part in shards([batch], group) if samples]
        assert np.concatenate([part["x"] for part in found]).tolist() == list(range(count))
        assert [name for part in found for name in part["names"]] == batch["names"]
        assert len(found) == min(count, size) and np.ptp([len(p["x"]) for p in found]) <= 1


def test_sums_start_during_the_backward_pass(device, monkeypatch):
    monkeypatch.setattr(gradients, "BUCKET_BYTES", 1)
    model = wg.nn.Sequential(*(wg.nn.Linear(4, 4, bias=False) for _ in range(3)))
    summing = gradients.Gradients(Group())
    summing.include(list(model.parameters()))

    @wg.function
    def step(x):
        summing.backward(model(x).sum(), wg.ones(()))

    kinds = [node.kind for node in step.graph(wg.ones(2, 4)).nodes]
    marks = "".join(
        {"start_all_reduce": "S", "finish_all_reduce": "F"}.get(
            k, "m" * ("mat" in k or "linear" in k)
        )
        for k in kinds
    )
    assert marks.count("mS") == 3 and marks.endswith("SFFF")
