"""Saving and loading, with PyTorch's side of the safetensors library as the other party."""

import argparse
import io
import math
import os
import pickle
import resource
import stat

import numpy as np
import pytest
import safetensors.torch
import torch

import wingrad as wg
from wingrad import nn, optim
from wingrad.atomic import atomic_write
from wingrad.errors import FileError
from wingrad.io.weights import WEIGHTS

DTYPES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def test_pytorch_reads_every_dtype_and_layout(path):
    block = wg.arange(24).reshape(2, 3, 4)
    tensors = {name: block.to(getattr(wg, name)) for name in DTYPES.split()}
    tensors |= {"permuted": block.permute(2, 0, 1), "strided": block[:, ::2, 1]}
    tensors |= {"stretched": block[0, 0].expand(5, 4), "scalar": block[1, 2, 3], "empty": block[:0]}
    tensors["parameter"] = nn.Parameter(wg.ones(2))
    wg.save(tensors, path)
    ours, theirs = wg.load(path), safetensors.torch.load_file(path)
    assert list(ours) == list(tensors)
    assert theirs.keys() == tensors.keys()
    for name, tensor in tensors.items():
        for loaded in ours[name], theirs[name]:
            np.testing.assert_array_equal(loaded.numpy(), tensor.detach().numpy(), strict=True)


def test_pytorchs_files_load_and_bfloat16_becomes_float32(path):
    values = torch.tensor([[1.5, -3e38, 1e-39], [math.inf, math.nan, 0.1]])
    tensors = {"plain": values, "narrow": values.bfloat16(), "one": values[0, 0].bfloat16()}
    safetensors.torch.save_file(tensors, path)
    loaded = wg.load(str(path), map_location="cpu", weights_only=True)
    path.write_bytes(bytes(path.stat().st_size))  # no tensor may depend on the file
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(loaded[name].numpy(), tensor.float().numpy(), strict=True)


@pytest.mark.parametrize(
    "value",
    [
        {},
        wg.tensor(1.5),
        {"model": {"a.b": wg.ones(1), "a": {"b": wg.zeros(2)}}, "epoch": 3, "best": -math.inf},
        {0: [wg.ones(1), (0.1, True, None)], "0": [wg.zeros(1)], (1, "é"): {"tensor": "x"}},
        {"__metadata__": wg.ones(1), "": wg.zeros(1), "seed": 2**70},
    ],
)
def test_nested_values_come_back_whole(value, path):
    wg.save(value, path)
    assert repr(wg.load(path)) == repr(value)


def test_tied_weights_stay_one_parameter(path):
    def tied():
        model = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3, bias=False))
        model[1].weight = model[0].weight
        return model

    saved, fresh = tied(), tied()
    wg.save(saved.state_dict(), path)
    fresh.load_state_dict(wg.load(path))
    (weight,) = fresh.parameters()
    assert fresh[0].weight is fresh[1].weight
    fresh(wg.tensor([0, 2])).sum().backward()
    optim.SGD(fresh.parameters(), lr=1).step()
    assert weight.tolist() == (saved[0].weight - weight.grad).tolist()


def cut(length):
    def write(path):
        wg.save({"weight": wg.ones(100)}, path)
        path.write_bytes(path.read_bytes()[:length])

    return write


def foreign(tensor, **metadata):
    named = {f"wingrad.{key}": value for key, value in metadata.items()}
    return lambda path: safetensors.torch.save_file({"weight": tensor}, path, named)


BAD_FILES = [
    *((cut(length), "cut off") for length in (0, 5, 8, 30, -1)),
    (lambda path: None, "no such file"),
    (lambda path: path.mkdir(), "a folder"),
    (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
    (lambda path: path.write_text("<!DOCTYPE html>"), "not a safetensors file"),
    (lambda path: torch.save({"weight": torch.ones(1)}, path), "pickle"),
    (lambda path: torch.save({}, path, _use_new_zipfile_serialization=False), "pickle"),
    (lambda path: path.write_bytes(pickle.dumps({"weight": [1.0]})), "pickle"),
    (foreign(torch.ones(1), format="2"), "upgrade Wingrad"),
    (foreign(torch.ones(1), structure='{"tensor": "bias"}'), "metadata"),
    (foreign(torch.ones(1), structure="[]"), "metadata"),
    (foreign(torch.ones(1).to(torch.float8_e4m3fn)), "F8_E4M3"),
]


@pytest.mark.parametrize(("write", "message"), BAD_FILES)
def test_a_bad_file_is_named_and_explained(write, message, path):
    write(path)
    with pytest.raises(FileError, match=message) as raised:
        wg.load(path)
    assert str(path) in str(raised.value)


def test_a_failed_save_leaves_the_old_file_whole(path):
    wg.save({"epoch": 1}, path)
    with pytest.raises(wg.WingradError, match=r"Linear at 'model'.*state_dict\(\)"):
        wg.save({"model": nn.Linear(1, 1)}, path)
    with pytest.raises(KeyboardInterrupt), atomic_write(path, WEIGHTS) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))  # as if the disk filled up
    try:
        with pytest.raises(FileError, match="free space"):
            wg.save({"weight": wg.ones(2**20)}, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert wg.load(path) == {"epoch": 1}
    assert os.listdir(path.parent) == [path.name]


def test_saving_treats_permissions_and_links_as_open_does(path, tmp_path):
    plain, link = tmp_path / "plain", tmp_path / "latest"
    plain.write_text("")
    wg.save({}, path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path.name)
    wg.save([1], link)
    assert link.is_symlink()
    assert wg.load(path) == [1]
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_checkpoint_holds_arrays_paths_devices_and_arguments(path):
    arguments = argparse.Namespace(lr=0.1, out=path.parent, device=wg.device("cuda", 1))
    numbers = np.random.RandomState(0)
    wg.save({"arguments": arguments, "numbers": numbers.get_state()}, path)
    expected, loaded = numbers.rand(), wg.load(path, weights_only=False, mmap=True)
    numbers.set_state(loaded["numbers"])
    assert loaded["arguments"] == arguments and numbers.rand() == expected
    assert loaded["numbers"][1].flags.writeable
    with pytest.raises(wg.DTypeError, match="ndarray at 'names'"):
        wg.save({"names": np.array(["cat"])}, path)


def test_an_open_file_serves_in_place_of_a_path(path):
    wg.save({"x": wg.ones(2)}, buffer := io.BytesIO())
    wg.save({"x": wg.ones(2)}, path)
    assert buffer.getvalue() == path.read_bytes()
    for where in ("cpu", {"cuda:0": "cpu"}, lambda storage, location: storage):
        with open(path, "rb") as file:
            assert wg.load(file, where)["x"].tolist() == [1, 1]
    with open(path) as file, pytest.raises(wg.DTypeError, match="binary file"):
        wg.load(file)
    with pytest.raises(FileError, match=r"BytesIO.*pickle"):
        wg.load(io.BytesIO(pickle.dumps([1] * 9)), weights_only=False)


def test_a_bad_destination_is_named(tmp_path):
    with pytest.raises(FileError, match=r"no folder .*runs"):
        wg.save({}, tmp_path / "runs" / "weights")
    with pytest.raises(FileError, match="it is a folder"):
        wg.save({}, tmp_path)
    with pytest.raises(wg.WingradError, match=r"wg\.save\(state, path\)"):
        wg.save("weights", {})


def test_a_folder_that_does_not_exist_does_not_become_a_file(tmp_path):
    with pytest.raises(FileError, match="names a folder"):
        wg.save({}, f"{tmp_path}/runs/")
    assert not list(tmp_path.iterdir())


def test_a_key_may_be_the_name_of_a_file_in_any_encoding(tmp_path):
    key = os.fsdecode(b"caf\xe9.jpg")
    wg.save({key: wg.ones(1)}, tmp_path / "features.safetensors")
    assert wg.load(tmp_path / "features.safetensors")[key].tolist() == [1]


def test_equal_states_give_equal_bytes(tmp_path):
    state, contents = {'猫 "\x7f\x01\n\\/': wg.ones(2), "b": [wg.zeros(3), "é"]}, set()
    for _ in range(12):
        wg.save(state, tmp_path / "state.safetensors")
        contents.add((tmp_path / "state.safetensors").read_bytes())
    assert len(contents) == 1
    assert wg.load(tmp_path / "state.safetensors").keys() == state.keys()


@pytest.mark.parametrize(("extra", "version"), [({"array": 1}, "1"), ([np.ones(1)], "1.1")])
def test_only_a_file_with_a_newer_kind_of_value_has_the_newer_version(tmp_path, extra, version):
    wg.save({"weight": wg.ones(1), "extra": extra}, path := tmp_path / "state")
    assert f'"wingrad.format":"{version}"'.encode() in path.read_bytes()
    assert wg.load(path)["extra"] == extra
