"""Moving tensors, choosing a GPU, its memory, and the errors that belong to it."""

import copy
import gc
import pickle

import numpy as np
import pytest
import torch
from devices import require_hardware, require_shim

import wingrad as wg
from wingrad import nn
from wingrad.core.composite import Composite
from wingrad.core.op import OPS

pytestmark = pytest.mark.gpu


@pytest.fixture
def two_gpus():
    if wg.cuda.device_count() < 2:
        pytest.skip("this needs two GPUs")


def test_every_op_has_a_kernel_or_is_made_of_ops_that_do():
    wg.zeros(1, device="cuda")
    primitives = [op for op in OPS.values() if not isinstance(op, Composite)]
    assert [op.name for op in primitives if "cuda" not in op.factories] == []


@pytest.mark.parametrize(
    "dtype",
    ["bool", "uint8", "int8", "int16", "int32", "int64", "uint64", "float16", "float32", "float64"],
)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 5), (300, 301)])
def test_a_round_trip_changes_nothing(dtype, shape):
    array = np.asarray(np.random.default_rng(0).uniform(0, 100, shape)).astype(dtype).T
    there = wg.tensor(array).cuda()
    assert there.is_cuda and there.device == wg.device("cuda", 0) and there.cuda() is there
    np.testing.assert_array_equal(there.cpu().numpy(), array, strict=True)


def test_gradients_return_to_the_device_of_their_tensor():
    x = wg.tensor([1.0, 2.0], requires_grad=True)
    (first,) = wg.autograd.grad((x.cuda() ** 3).cpu().sum(), x, create_graph=True)
    first.sum().backward()
    assert (first.tolist(), x.grad.tolist()) == ([3, 12], [6, 12])
    assert first.device == x.grad.device == x.device


def test_gradients_follow_a_model_that_has_moved():
    model = nn.Linear(2, 1)
    loss = model(wg.ones(2)) + model.cuda()(wg.ones(2, device="cuda")).cpu()
    loss.backward()
    assert model.weight.grad.is_cuda and model.weight.grad.tolist() == [[2, 2]]


def test_a_tensor_reads_and_prints_as_in_pytorch():
    x = wg.tensor([1.5, 2.0], device="cuda")
    assert (x.tolist(), x[0].item(), bool(x[1]), f"{x[0]:.2f}") == ([1.5, 2], 1.5, True, "1.50")
    assert "device='cuda:0'" in repr(x)
    for read in (x.numpy, lambda: np.asarray(x)):
        with pytest.raises(wg.WingradError, match=r"\.cpu\(\)"):
            read()


def test_mixed_devices_name_both_tensors():
    with pytest.raises(wg.DeviceError, match=r"float32\(2, 3\) on cuda:0, float32\(3,\).*cpu"):
        wg.ones(2, 3, device="cuda") + wg.ones(3)
    with pytest.raises(wg.DeviceError, match=r"float32\(2, 3\).*on cuda:0.*\.to\(\)"):
        nn.Linear(3, 4).cuda()(wg.ones(2, 3))


def test_a_scalar_and_indices_may_stay_on_the_cpu():
    x = wg.arange(4.0, device="cuda") * wg.tensor(2.0)
    assert x[wg.tensor([3, 0])].tolist() == x[[3, 0]].tolist() == [6, 0]


def test_a_gpu_that_is_not_there():
    with pytest.raises(wg.DeviceError, match="no cuda:99; the GPUs are numbered from 0 to"):
        wg.ones(1, device="cuda:99")


def test_out_of_memory_says_how_much_and_spoils_nothing():
    x = wg.ones(3, device="cuda")
    with pytest.raises(wg.cuda.OutOfMemoryError, match="4,398,046,511,104 bytes") as caught:
        wg.ones(1 << 40, device="cuda")
    assert isinstance(caught.value, wg.WingradError)
    assert x.sum().item() == 3


def test_memory_is_counted_and_given_back():
    gc.collect()
    wg.cuda.empty_cache()
    before = wg.cuda.memory_allocated()
    x = wg.ones(1 << 20, device="cuda")
    assert wg.cuda.memory_allocated() - before == 4 << 20
    del x
    reserved = wg.cuda.memory_reserved()
    wg.cuda.empty_cache()
    assert wg.cuda.memory_allocated() == before
    assert wg.cuda.memory_reserved() <= reserved


def test_a_bad_index_is_reported_at_the_next_wait_and_only_once():
    x = wg.ones(3, device="cuda")
    picked = x[wg.tensor([7], device="cuda")]
    with pytest.raises(wg.IndexingError, match="index 7 is out of range"):
        picked.cpu()
    assert x.tolist() == [1, 1, 1]


@pytest.mark.usefixtures("two_gpus")
def test_a_block_chooses_the_gpu_and_tensors_keep_theirs():
    with wg.cuda.device(1):
        x = wg.ones(2, 2, device="cuda")
    assert (wg.cuda.current_device(), x.device.index) == (0, 1)
    product = x @ x + 1
    assert product.device == x.device and product.cuda(0).tolist() == [[3, 3], [3, 3]]
    with pytest.raises(wg.DeviceError, match=r"cuda:1.*cuda:0"):
        x + x.cuda(0)


def test_a_training_step_copies_nothing_to_the_host():
    cupy = require_shim()
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout()
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 5)).cuda()
    optimizer = wg.optim.AdamW(model.parameters())
    x, y = wg.randn(2, 3, 6, 6, device="cuda"), wg.tensor([1, 4], device="cuda")
    cupy.transfers.clear()
    nn.functional.cross_entropy(model(x), y).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    assert {direction for direction, _ in cupy.transfers} <= {"up"}


@pytest.mark.parametrize("wrap", [lambda step: step, wg.function], ids=["eager", "traced"])
@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_an_optimiser_follows_its_model(name, wrap):
    def trained(devices):
        wg.manual_seed(0)
        model, options = nn.Linear(3, 2), {"momentum": 0.9} if name == "SGD" else {}
        optimizer = getattr(wg.optim, name)(model.parameters(), 0.1, **options)
        step = wrap(lambda x: optimizer.minimize(model(x).square().sum()))
        for device in devices:
            model.to(device)
            step(wg.ones(3, device=device))
        return model.weight.tolist()

    moving = trained(["cpu", "cpu", "cuda", "cuda", "cuda", "cpu"])
    np.testing.assert_allclose(moving, trained(["cpu"] * 6), 1e-5)


def test_a_list_of_losses_makes_a_tensor():
    x = wg.tensor([1.0, 3.0], device="cuda")
    assert wg.tensor([[x[0], 2], [x[1] * 2, 4]]).tolist() == [[1, 2], [6, 4]]


def test_a_forked_worker_is_told_to_keep_off_the_gpu():
    dataset = wg.data.TensorDataset(wg.ones(4, 2, device="cuda"))
    with pytest.raises(wg.WingradError, match=r"forked.*keep the dataset on the CPU"):
        list(wg.data.DataLoader(dataset, num_workers=1, multiprocessing_context="fork"))


def test_weights_are_saved_copied_and_loaded_across_devices(tmp_path):
    model, other = nn.Linear(3, 2).cuda(), nn.Linear(3, 2).cuda()
    wg.save(model.state_dict(), tmp_path / "weights.safetensors")
    other.load_state_dict(wg.load(tmp_path / "weights.safetensors"))
    for twin in (other, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.weight.is_cuda and twin.weight.equal(model.weight)


def test_offsets_past_two_to_the_31():
    """Rows that lie gigabytes apart, in memory that is otherwise never touched."""
    from wingrad.backends.cuda.arrays import empty
    from wingrad.backends.cuda.gpu import find, gpu_at
    from wingrad.backends.cuda.layouts import Layout, dense
    from wingrad.core.tensor import from_array

    step, values = (1 << 30) + 512, np.arange(3 * 96, dtype=np.float32).reshape(3, 4, 4, 6) % 7
    memory = empty(gpu_at(find(None)), dense((2 * step + 96,)), np.float32)
    spread = memory.strided(Layout(values.shape, (step, 1, 24, 4)))
    spread.assign(wg.tensor(values, device="cuda")._data)

    def results(x):
        weight, functional = wg.ones(2, 4, 3, 3, device=x.device), nn.functional
        yield from (x + 1, x.sum((1, 2, 3)), x.softmax(1), x[[2, 0]], functional.max_pool2d(x, 2))
        yield functional.conv2d(x, wg.ones(4, 1, 3, 3, device=x.device), groups=4)
        for name in ("direct", "winograd"):
            with wg.conv_algorithm(name):
                y = functional.conv2d(x, weight, padding=1)
            yield y

    for ours, exact in zip(results(from_array(spread)), results(wg.tensor(values)), strict=True):
        np.testing.assert_allclose(ours.cpu().numpy(), exact.numpy(), 1e-5)


def test_more_than_two_to_the_31_elements():
    require_hardware()
    x = wg.ones((1 << 31) + 5, dtype=wg.int8, device="cuda") + 1
    assert (x.sum().item(), x[-1].item()) == ((1 << 32) + 10, 2)


def test_dlpack_waits_for_the_other_side_on_any_stream():
    require_hardware()
    busy = torch.ones(8192, 8192, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        theirs = busy @ busy
        ours = wg.from_dlpack(theirs)
        product = torch.from_dlpack(ours @ ours)
        assert bool((product == 8192.0**3).all())
    assert torch.from_dlpack(ours).data_ptr() == theirs.data_ptr()
