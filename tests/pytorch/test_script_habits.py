"""What training scripts and other people's optimisers do, in both libraries."""

import copy
import warnings
from collections import deque

import pytest
import torch

import wingrad as wg
from wingrad.optim.optimizer import required


def outcome(m, statement):
    a, b = ([m.arange(1.0, 3) * k, m.arange(2.0, 5) * k] for k in (1, 0.5))
    names = {"m": m, "a": a, "b": b, "deque": deque}
    with warnings.catch_warnings(action="ignore"):
        result = eval(statement, names)
    tensors = [*a, *(result if isinstance(result, tuple) else ())]
    return [(str(x.dtype).rpartition(".")[2], x.round(decimals=4).tolist()) for x in tensors]


@pytest.mark.parametrize(
    "statement",
    [
        "m.tensor(deque([0.5, 1.0])),",
        "m.tensor([a[0][:1], b[0][:1]]), m.tensor([[a[0][None, :1], 2.0]])",
        "m.tensor([a[0].clone().requires_grad_().sum(), 1.0]),",
        "a[0].add_(-0.5, b[0]), a[1].sub_(2, b[1])",
        "a[0].addcmul_(0.5, b[0], b[0]), a[1].addcdiv_(-2, b[1], b[1])",
        "m._foreach_add_(a, b, alpha=2)",
        "m._foreach_mul_(a, scalar=2.0)",
        "m._foreach_mul(a, [2.0, 3.0]) + m._foreach_sqrt(b)",
        "m._foreach_addcdiv_(a, b, b, [2.0, 3.0])",
        "m._foreach_addcmul_(a, b, b, m.tensor([2.0, 3.0]))",
        "m._foreach_addcmul(a, b, b, value=-1)",
        "m._foreach_lerp_(a, b, weight=0.25)",
        "m._foreach_maximum_(a, 2.5)",
        "m._foreach_minimum_(a, b)",
        "m._foreach_copy_(a, b)",
        "m._foreach_zero_(a)",
        "m._foreach_norm(a) + m._foreach_norm(a, ord=1)",
    ],
)
def test_both_libraries_give_the_same(statement):
    assert outcome(wg, statement) == outcome(torch, statement)


def test_lists_of_other_lengths_are_refused_before_any_write():
    tensors = [wg.ones(1), wg.ones(1)]
    with pytest.raises(wg.ArgumentError, match="one length"):
        wg._foreach_add_(tensors, [1.0])
    assert tensors[0].item() == 1 and not hasattr(wg, "_foreach_reshape")


def test_a_required_setting_must_be_given():
    weights = [wg.ones(1, requires_grad=True)]
    assert wg.optim.Optimizer([{"params": weights, "lr": 1}], {"lr": required}).param_groups
    with pytest.raises(wg.ArgumentError, match="lr has no default"):
        wg.optim.Optimizer(weights, {"lr": required})


def test_what_a_script_imports_for_several_processes_raises_only_when_it_is_used():
    import wingrad.multiprocessing as mp
    from wingrad.distributed import init_process_group
    from wingrad.nn.parallel import DistributedDataParallel

    assert mp.cpu_count() > 0
    for use in (init_process_group, DistributedDataParallel, lambda _: mp.spawn):
        with pytest.raises((wg.ArgumentError, AttributeError), match="wingrad distribute"):
            use(wg.nn.Identity())


def test_a_model_can_ask_whether_it_is_traced_before_it_reads_values():
    def masked(x, mask):
        wg._dynamo.mark_static_address(mask)
        return x if not wg.compiler.is_compiling() and mask.all() else x * mask

    x, traced = wg.ones(2), wg.compile(masked)
    for mask in ([1.0, 1.0], [1.0, 0.0]):
        assert traced(x, wg.tensor(mask)).tolist() == masked(x, wg.tensor(mask)).tolist() == mask


def test_a_container_holds_a_compiled_layer():
    model, x = wg.nn.Sequential(wg.nn.Linear(2, 3), wg.nn.Dropout()).eval(), wg.ones(1, 2)
    expected, layer = model(x), model[0]
    for index, each in enumerate(model):
        model[index] = wg.compile(each)
    assert wg.allclose(copy.deepcopy(model.train()).eval()(x), expected)
    model.eval()(x).sum().backward()
    assert [*model.state_dict()] == ["0._orig_mod.weight", "0._orig_mod.bias"]
    assert model[0].bias.grad.tolist() == [1, 1, 1] and wg.compile(layer)._orig_mod is layer
    assert len([*wg.nn.ModuleList([wg.compile(layer)]).parameters()]) == 2


class Augmented:
    """Like a dataset of torchvision's, it gives PyTorch's tensors and draws from its stream."""

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.rand(2), index


def test_a_loader_batches_pytorchs_tensors_and_seeds_its_stream():
    def two_epochs(workers):
        wg.manual_seed(0)
        loader = wg.utils.data.DataLoader(Augmented(), batch_size=2, num_workers=workers)
        return wg.cat([images for _ in range(2) for images, _ in loader])

    before = torch.get_rng_state()
    drawn = two_epochs(2)
    assert len(drawn.unique()) == 16 and wg.equal(drawn, two_epochs(0))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    "mix",
    [
        lambda: wg.ones(1) + torch.ones(1),
        lambda: wg.stack([torch.ones(1)]),
        lambda: wg.utils.data.TensorDataset(torch.ones(1)),
        lambda: wg.nn.Sequential(torch.nn.ReLU()),
        lambda: wg.optim.SGD(torch.nn.Linear(1, 1).parameters()),
    ],
)
def test_an_error_tells_pytorchs_classes_from_those_of_the_same_name(mix):
    with pytest.raises(wg.DTypeError, match="PyTorch's"):
        mix()


def test_only_the_cpu_can_be_a_blocks_default_device():
    with wg.device("cpu"):
        assert wg.ones(1).device.type == "cpu"
    with pytest.raises(wg.DeviceError, match="pass device="), wg.device("meta"):
        pass


def test_free_sizes_that_differ_by_a_number_can_be_compared():
    with wg.Graph():
        x = wg.placeholder(("length",))
        length, padded = x.shape[0], wg.nn.functional.pad(x, (0, 2)).shape[0]
        assert padded > length >= x.shape[0] and not length > x.shape[0]
        with pytest.raises(wg.GraphError, match="not known"):
            length > 1  # noqa: B015
