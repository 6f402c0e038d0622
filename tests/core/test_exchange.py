"""Tensors in and out of NumPy, PyTorch, Python's numbers, `copy` and `pickle`."""

import copy
import pickle

import numpy as np
import pytest
import torch

import wingrad as wg
from wingrad import nn
from wingrad.core.storage import is_shared


def test_tensor_copies_and_numpy_is_a_read_only_view():
    array = np.ones(3)
    x = wg.tensor(array)
    array[0] = 5
    assert x.tolist() == [1, 1, 1]
    assert np.shares_memory(x.numpy(), np.asarray(x))
    assert not x.numpy().flags.writeable
    np.array(x)[0] = 5
    assert np.asarray(x, np.int8).tolist() == [1, 1, 1]


def test_a_byte_swapped_array_is_copied_but_not_shared():
    array = np.array([1.5], ">f8")
    assert (wg.tensor(array) + 1).item() == (wg.as_tensor(array) + 1).item() == 2.5
    with pytest.raises(wg.DTypeError, match="byte-swapped"):
        wg.from_numpy(array)


@pytest.mark.parametrize("export", [wg.Tensor.numpy, np.asarray, np.from_dlpack])
def test_a_gradient_is_never_dropped_silently(export):
    with pytest.raises(wg.AutogradError, match="detach"):
        export(wg.ones(1, requires_grad=True))


@pytest.mark.parametrize(
    "share", [wg.from_numpy, wg.as_tensor, lambda array: wg.from_dlpack(torch.from_numpy(array))]
)
def test_imported_memory_is_shared_but_its_copies_are_not(share):
    array = np.zeros(4, np.float32)
    x = share(array)
    copies = [x.clone(), x[:].clone(), wg.ones(4).copy_(x), wg.tensor(x), copy.deepcopy(x)]
    array += 1
    assert x.tolist() == [1] * 4
    assert not any(other.any() for other in copies)
    assert np.shares_memory(torch.from_dlpack(x[1:]).numpy(), array)
    x += 1
    assert array.tolist() == [2] * 4 and not any(other.any() for other in copies)


WRITES = [
    "x.float().div_(2).sub_(1)",
    "x[1] = x[0]",
    "x[:, 1:] += 1",
    "x[x > 2] = -1",
    "x[[1, 0], [0, 2]] = 9",
    "x.T[1].zero_()",
    "x.view(-1)[::2].neg_()",
    "m.nn.functional.relu(x.sub_(2), inplace=True)",
]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_imported_memory_reaches_its_owner(write):
    seen = []
    for m in (torch, wg):
        array = np.arange(6, dtype=np.float32).reshape(2, 3)
        x = m.from_numpy(array)
        row = x[1]
        exec(write, {"m": m, "x": x})
        array[1, 0] += 10  # they still share it
        seen.append([array.tolist(), x.tolist(), row.tolist()])
    assert seen[0] == seen[1]


def test_a_gradient_follows_a_write_to_imported_memory():
    array, weight = np.ones(3, np.float32), wg.ones(2, requires_grad=True)
    x = wg.from_numpy(array)
    x[1:] = weight * 3
    x.sum().backward()
    assert array.tolist() == [1, 3, 3] and weight.grad.tolist() == [3, 3]


def test_imported_memory_refuses_a_write_that_would_change_other_results():
    array, weight = np.ones(2, np.float32), wg.ones(2, requires_grad=True)
    x = wg.from_numpy(array)
    loss = (x * weight).sum()
    with pytest.raises(wg.WriteError, match="backward pass"):
        x.mul_(2)
    loss.backward()
    for write in (
        lambda: x.mul_(weight),
        lambda: wg.function(lambda: x.mul_(2))(),
        lambda: wg.from_numpy(weight.detach().numpy()).zero_(),
    ):
        with pytest.raises(wg.WriteError, match="another library"):
            write()
    assert array.tolist() == weight.tolist() == weight.grad.tolist() == [1, 1]
    assert x.mul_(2).tolist() == array.tolist() == [2, 2]


def test_numpys_functions_take_tensors_and_its_operators_keep_gradients():
    x = wg.tensor([1.0, 4.0])
    assert wg.equal(np.sqrt(x), wg.tensor([1.0, 2.0])) and not np.isnan(x.sum())
    assert np.maximum(x, 2).tolist() == [2, 4] and np.add(x, [1, 1]).tolist() == [2, 5]
    total = same = np.ones(2)
    total += x
    assert total is same and same.tolist() == [2, 5] and (np.float64(2) < x).tolist() == [0, 1]
    x.requires_grad_()
    (np.float32(2) * x + np.ones(2, np.float32) * x).sum().backward()
    assert x.grad.tolist() == [3, 3]
    with pytest.raises(wg.AutogradError, match="detach"):
        np.sqrt(x)


def test_a_consumer_writes_to_the_exported_tensor_and_to_no_other():
    x, weight = wg.ones(2, 2), wg.ones(2, 2, requires_grad=True)
    loss = (x * weight).sum()
    earlier = [x.clone(), x.numpy(), wg.from_numpy(x.numpy())]
    first, second = torch.from_dlpack(x), torch.from_dlpack(x)
    later = x.clone()
    first += 1
    loss.backward()
    assert is_shared(x._array())
    assert x.tolist() == second.tolist() == [[2, 2], [2, 2]]
    assert [other.sum().item() for other in (*earlier, later, weight.grad)] == [4] * 5


def test_a_consumer_of_data_writes_to_its_tensor():
    x = wg.ones(2, requires_grad=True)
    torch.from_dlpack(x.data).mul_(2)
    assert x.tolist() == [2, 2]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32", "float64"])
def test_any_layout_survives_the_round_trip(dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    x = wg.tensor(array)
    for view in (x, x.T, x.flip(1), x[0, 1], x[:0], x.expand(2, 2, 3), wg.from_numpy(array[::-1])):
        back = wg.from_dlpack(torch.from_dlpack(view))
        assert back.dtype is x.dtype
        assert back.equal(view)


@pytest.mark.parametrize(
    "source", [[1.0], torch.ones(1, requires_grad=True), torch.ones(1, dtype=torch.bfloat16)]
)
def test_what_cannot_be_imported_is_explained(source):
    with pytest.raises(wg.ArgumentError, match="DLPack"):
        wg.from_dlpack(source)


def test_python_numbers():
    x = wg.tensor(2.75, requires_grad=True)
    assert (float(x), int(x), bool(x), f"{x:.1f}", f"{x}") == (2.75, 2, True, "2.8", "2.75")
    assert "abc"[wg.tensor([1])] == "b"
    with pytest.raises(wg.ShapeError, match="one element"):
        bool(wg.ones(2))
    with pytest.raises(wg.DTypeError, match="index"):
        range(x)


def test_repr():
    x = wg.tensor([[1.5], [2.0]], requires_grad=True)
    assert repr(x) == "tensor([[1.5],\n        [2. ]], requires_grad=True)"
    assert f"{wg.ones(1, dtype=wg.int8)}" == "tensor([1], dtype=wingrad.int8)"
    assert str(wg.ones(0, 2)) == "tensor([], size=(0, 2))"
    assert str(x.sum()) == "tensor(3.5, grad_fn=<gradient of sum>)"


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_keep_class_and_attributes_and_drop_ties(duplicate):
    parameter = nn.Parameter(wg.ones(2))
    parameter.note = "frozen"
    parameter.register_hook(lambda gradient: gradient * 0)
    twin = duplicate(parameter)
    twin.sum().backward()
    assert (type(twin), twin.note, twin.grad.tolist()) == (nn.Parameter, "frozen", [1, 1])
    assert parameter.grad is None
    assert duplicate(parameter.data[0]).add_(1).item() == 2
    assert parameter.tolist() == [1, 1]


def test_deepcopy_keeps_sharing_and_gradients_but_refuses_history():
    x = wg.ones(1, requires_grad=True)
    (x * 2).backward()
    first, second = copy.deepcopy([x, x])
    assert first is second
    assert first.grad is not x.grad
    assert first.grad.item() == 2
    with pytest.raises(wg.AutogradError, match="leaf"):
        copy.deepcopy(x * 2)


@pytest.mark.parametrize("library", [wg, torch])
def test_numpy_needs_no_detach_where_nothing_is_taped(library):
    class Sine(library.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return library.tensor(np.sin(x.numpy()))

        @staticmethod
        def backward(ctx, gradient):
            return gradient * library.tensor(np.cos(ctx.saved_tensors[0].numpy()))

    x = library.zeros(1, requires_grad=True)
    Sine.apply(x).backward()
    assert x.grad.tolist() == [1]
    with library.no_grad():
        assert x.numpy().tolist() == [0]
