"""What a compiled model has folded and packed never goes stale, and is not made needlessly."""

import gc
import weakref

import numpy as np
import pytest
import safetensors.torch
import torch
from interop.compiling import check, compiled
from torch import nn

from wingrad.graph.running import cpu
from wingrad.interop.compiling import pages

pytestmark = [
    pytest.mark.usefixtures("fresh_dynamo"),
    pytest.mark.filterwarnings("error:Wingrad leaves"),
]


@pytest.fixture
def packs(monkeypatch):
    """A weak reference to each packed weight that is made to be kept."""
    made, pack = [], cpu.pack_weight

    def recording_pack(*args):
        made.append(weakref.ref(packed := pack(*args)))
        return packed

    monkeypatch.setattr(cpu, "pack_weight", recording_pack)
    return made


def network():
    """Its weights are too large to be compared with copies."""
    layers = nn.Conv2d(32, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Flatten(), nn.Linear(512, 40)
    return nn.Sequential(*layers).eval()


def images():
    return torch.randn(2, 32, 6, 6)


@torch.no_grad()
def agrees(run, model, calls=2):
    for _ in range(calls):
        x = images()
        y = run(x)
        twin = network()  # some of PyTorch's kernels ask to write to the weights that they read
        twin.load_state_dict(model.state_dict())
        torch.testing.assert_close(y, twin(x), rtol=1e-4, atol=1e-4)


def optimizer_step(model, **options):
    for each in model.parameters():
        each.grad = torch.randn_like(each)
    torch.optim.AdamW(model.parameters(), lr=0.1, **options).step()


def test_every_kind_of_write_is_seen_and_nothing_else_packs_again(packs):
    model = network()
    run, (conv, norm, *_, linear) = compiled(model), model
    agrees(run, model)
    assert len(packs) == 2
    for write in (
        lambda: optimizer_step(model, fused=True),
        lambda: optimizer_step(model, foreach=True),
        lambda: conv.weight.data[3, 2].view(-1)[4].add_(5),
        lambda: setattr(linear.weight, "data", torch.randn(40, 512)),
        lambda: setattr(linear, "weight", nn.Parameter(torch.randn(40, 512))),
        lambda: linear.weight.detach().numpy().__imul__(2),
        lambda: model.load_state_dict(network().state_dict()),
        lambda: norm.train()(3 * images() + 1) is norm.eval(),
        lambda: norm.running_var.resize_(1 << 20).resize_(32).mul_(2),
    ):
        count = len(packs)
        write()
        agrees(run, model, calls=1)
        assert len(packs) > count
        count = len(packs)
        agrees(run, model)
        assert len(packs) == count


def test_weights_that_others_can_write_to_are_read_in_each_call():
    model = network()
    lent, owned = model[0].weight.detach().numpy(), torch.randn(40, 512).numpy().copy()
    model[4].weight.data = torch.from_numpy(owned)
    run = compiled(model)
    for array in (lent, owned, model[1].running_mean.numpy(), lent):
        agrees(run, model)
        array[1] += 1
    agrees(run, model)


@pytest.mark.skipif(not pages.private_file_mappings(), reason="the system does not show pages")
def test_weights_in_a_mapped_file_are_kept_until_they_are_written_to(packs, tmp_path):
    model = network()
    safetensors.torch.save_file(model.state_dict(), path := tmp_path / "weights.safetensors")
    model.load_state_dict(safetensors.torch.load_file(path), assign=True)
    run = compiled(model)
    agrees(run, model)
    assert len(packs) == 2
    model[4].weight.data[20, 100] += 5
    agrees(run, model)
    optimizer_step(model, fused=True)
    agrees(run, model)


def test_a_weight_is_kept_only_while_nothing_else_owns_its_memory(packs):
    model = network()
    exported, run = np.from_dlpack(model[4].weight.detach()), compiled(model)
    for _ in range(2):
        agrees(run, model)
        exported[3] += 1
    storage = model[4].weight.untyped_storage()  # as FSDP does, which holds a view
    storage.resize_(0).resize_(40 * 512 * 4)
    model[4].weight.data.normal_()
    assert len(packs) == 1
    del exported
    agrees(run, model, calls=16)
    assert len(packs) > 1 and torch._C._is_cow_tensor(model[4].weight)


def assign_anew(model):
    for each in model.parameters():
        each.data = each.data + 0.01


@pytest.mark.parametrize("change", [optimizer_step, assign_anew])
def test_weights_that_change_between_all_calls_stop_being_kept(packs, change):
    model = network()
    run = compiled(model)
    for _ in range(8):
        change(model)
        agrees(run, model, calls=1)
    assert len(packs) == 6


def test_weights_can_be_swapped_and_old_ones_are_freed(packs):
    model = network()
    agrees(run := compiled(model), model)
    torch.utils.swap_tensors(model[0].weight, network()[0].weight)
    agrees(run, model)
    old = [weakref.ref(each.untyped_storage()) for each in model.parameters()]
    model.bfloat16()
    gc.collect()
    assert not any(each() is not None for each in (*old, *packs))


def test_models_that_share_a_graph_keep_their_own_packs_until_they_die(packs, translations):
    models = [network(), network()]
    for model in models * 2:
        agrees(compiled(model), model)
    assert len(packs) == 4 and translations == ["inference"]
    del model, models[1]
    gc.collect()
    assert [each() is not None for each in packs] == [True, True, False, False]


@pytest.mark.slow
def test_frozen_layers_are_kept_while_others_train(packs):
    model = network()
    model[:2].requires_grad_(False)
    run = compiled(model)
    for _ in range(3):
        run(images()).sum().backward()
        optimizer_step(model[4], fused=True)
    assert len(packs) == 1
    model[0].weight.data.mul_(2)
    check(model, images(), run=run)
