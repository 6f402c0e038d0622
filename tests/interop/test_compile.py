"""torch.compile(backend="wingrad") against eager PyTorch and float64."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from interop.compiling import Function, check, compiled, labels_of, step
from torch import nn
from torch.utils.checkpoint import checkpoint

from wingrad.interop.compiling import cutting, graphs, segment

pytestmark = [
    pytest.mark.usefixtures("fresh_dynamo"),
    pytest.mark.filterwarnings("error:Wingrad leaves"),
]
slow = pytest.mark.slow


@torch.library.custom_op("wingrad_tests::rows_doubled", mutates_args=())
def rows_doubled(x: torch.Tensor) -> torch.Tensor:
    """An operator that Wingrad lacks, and that counts on the strides that it was traced with."""
    return (2 * x.view(-1)).view(x.shape)


rows_doubled.register_fake(lambda x: x.new_empty(x.shape))
rows_doubled.register_autograd(lambda _, grad: rows_doubled(grad.contiguous()))


def mobile_network():
    def block(self, x):
        x = self.stem(x)
        y = self.wide(x)
        return self.head(x + self.narrow(y * self.gate(y)))

    return Function(
        block,
        stem=nn.Sequential(
            nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
        ),
        wide=nn.Sequential(
            nn.Conv2d(8, 16, 3, padding=1, groups=8, bias=False), nn.BatchNorm2d(16), nn.SiLU()
        ),
        gate=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Hardsigmoid()),
        narrow=nn.Sequential(nn.Conv2d(16, 8, 1), nn.GroupNorm(2, 8)),
        head=nn.ConvTranspose2d(8, 4, 2, 2),
    )


def transformer():
    def encode(self, tokens):
        return self.layer(self.table(tokens), src_key_padding_mask=tokens == 0)

    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, activation="gelu", batch_first=True)
    return Function(encode, table=nn.Embedding(9, 16, padding_idx=0), layer=layer)


def tokens(batch, length):
    return F.pad(torch.randint(1, 9, (batch, length - 1)), (0, 1))


@pytest.mark.parametrize(
    "layout", [torch.channels_last, pytest.param(torch.contiguous_format, marks=slow)], ids=str
)
def test_a_convolutional_network_trains_and_then_serves(layout):
    model = mobile_network().to(memory_format=layout)
    x = torch.randn(3, 3, 13, 12).contiguous(memory_format=layout).requires_grad_()
    check(model, x)
    with torch.no_grad():
        check(model.eval(), x)
        assert compiled(model)(x).stride() == model(x).stride()


def test_a_transformer_keeps_its_attention_whole():
    labels = check(transformer(), tokens(3, 7))
    assert {"attention", "attention_backward"} <= {op for each in labels for op in each.operators}


def test_a_second_batch_size_is_the_last_to_be_compiled(translations):
    model = Function(lambda self, x: self.layer(x).tanh().mean(0), layer=nn.Linear(5, 4))
    run = compiled(model)
    for batch in (3, 7, 2, 40, 3):
        check(model, torch.randn(batch, 5), run=run)
    assert translations == ["forward", "backward"] * 2


@slow
def test_a_transformer_takes_new_sizes_without_compiling_again(translations):
    model = transformer()
    run = compiled(model, dynamic=True)
    check(model, tokens(3, 7), run=run)
    with torch.compiler.set_stance("fail_on_recompile"):
        for sizes in ((2, 11), (5, 40), (3, 4)):
            check(model, tokens(*sizes), run=run)
    assert translations == ["forward", "backward"]


@slow
def test_images_of_new_sizes_do_not_compile_again(translations):
    model = mobile_network()
    run = compiled(model, dynamic=True)
    check(model, torch.randn(4, 3, 13, 15), run=run)
    with torch.compiler.set_stance("fail_on_recompile"):
        for shape in ((2, 3, 20, 9), (5, 3, 16, 16)):
            check(model, torch.randn(shape), run=run)
    assert translations == ["forward", "backward"]


def test_an_operator_that_wingrad_lacks_runs_between_segments_on_its_own_strides():
    model = Function(lambda self, x: rows_doubled(self.conv(x)).sin(), conv=nn.Conv2d(2, 4, 3))
    labels = check(model, torch.randn(2, 2, 6, 5), left=["rows_doubled"])
    assert [label.name for label in labels[:3]] == ["forward", "rows_doubled", "forward"]


def test_a_lowering_that_fails_leaves_only_its_node_to_pytorch(monkeypatch):
    from wingrad.interop.aten.registry import LOWERINGS, Lowering, aten

    monkeypatch.setitem(LOWERINGS, aten.tanh.default, Lowering(lambda x: x[0], False))
    monkeypatch.setitem(LOWERINGS, aten.native_layer_norm.default, Lowering(lambda: None, False))
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.LayerNorm(4), nn.Linear(4, 2))
    check(model, torch.randn(5, 3), left=["tanh", "native_layer_norm"])


def test_pytorch_alone_gives_the_same_gradients_from_the_stand_ins(monkeypatch):
    def refuse(*_):
        raise ValueError("a fault")

    monkeypatch.setattr(segment, "translate", refuse)
    layers = nn.BatchNorm2d(4), nn.SiLU(), nn.MaxPool2d(2), nn.GroupNorm(2, 4), nn.LayerNorm(3)
    model = Function(
        lambda self, x: F.scaled_dot_product_attention(*[self.layers(x)] * 3, is_causal=True),
        layers=nn.Sequential(*layers),
    )
    twin, x = copy.deepcopy(model), torch.randn(2, 4, 6, 6, requires_grad=True)
    with pytest.warns(UserWarning, match="leaves a part of this model to PyTorch: .*a fault"):
        results = step(compiled(model), model, x)
    torch.testing.assert_close(results, step(twin, twin, x), rtol=1e-4, atol=1e-4)


def test_results_alias_each_other_and_the_inputs_just_as_eager_ones_do():
    def function(x, counter, weight):
        y = F.conv2d(x, weight)
        counter += 1
        x[0] *= 2
        return y, y.clone(), y.flip(2), y[1:].mT, x.clone(), x[1], weight * 1, torch.ones(2, 3)

    def aliases(run):
        torch.manual_seed(1)
        inputs = torch.randn(2, 3, 5, 4), torch.zeros(()), nn.Parameter(torch.randn(4, 3, 1, 1))
        with torch.no_grad():
            results = [*run(*inputs), *inputs]
            for at, each in enumerate(results):
                each += 2**at
        return results

    run = compiled(function)
    for _ in range(2):  # the first call's writes must not have reached anything that is kept
        torch.testing.assert_close(aliases(run), aliases(function), check_stride=True)


def test_each_parameter_gets_a_gradient_of_its_own_in_its_own_layout():
    first, second = (nn.Parameter(torch.randn(4, 3, 3, 3)) for _ in range(2))
    second.data = second.data.contiguous(memory_format=torch.channels_last)
    run = compiled(lambda x: F.conv2d(x, first.clone() + second.clone()).square().sum())
    x = torch.randn(2, 3, 5, 5)
    run(x).backward()
    once = first.grad.clone()
    run(x).backward()
    torch.testing.assert_close([first.grad, second.grad], [2 * once] * 2)
    assert [first.grad.stride(), second.grad.stride()] == [first.stride(), second.stride()]


def test_a_backward_pass_in_several_segments_can_be_repeated(monkeypatch):
    monkeypatch.setattr(cutting, "_LEAST_SEGMENT_BYTES", 1)
    model = nn.Sequential(*(layer for _ in range(3) for layer in (nn.Linear(6, 6), nn.GELU())))
    x = torch.randn(4, 6)
    assert sum(label.name == "backward" for label in check(model, x)) > 2
    loss, weight = compiled(model)(x).sum(), model[0].weight
    gradients = [torch.autograd.grad(loss, weight, retain_graph=True)[0] for _ in range(2)]
    assert torch.equal(*gradients)


def test_dropout_follows_the_seed_and_its_gradient_the_same_mask():
    def function(x):
        weights = F.scaled_dot_product_attention(x * 0, x * 0, torch.eye(64)[None], dropout_p=0.25)
        return F.dropout(x, 0.25), F.dropout(x, 0.25), 64 * weights

    run, x = compiled(function), torch.ones(1, 64, 64, requires_grad=True)
    results = []
    for seed in (1, 1, None):
        seed and torch.manual_seed(seed)
        results.append(torch.stack(run(x)))
    assert torch.equal(results[0], results[1]) and not torch.equal(results[1], results[2])
    assert not torch.equal(results[0][0], results[0][1])
    for each in results[0]:
        torch.testing.assert_close(each.unique(), torch.tensor([0, 4 / 3]))
        assert (each == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    torch.testing.assert_close(torch.autograd.grad(results[0][0].sum(), x)[0], results[0][0])


@slow
@pytest.mark.parametrize(
    "drop",
    [
        lambda x: F.dropout(x, 0.5),
        lambda x: x * torch.rand(x.shape),
        lambda x: (
            x * F.scaled_dot_product_attention(*[torch.ones(200, 1)] * 3, dropout_p=0.5)[:, 0]
        ),
    ],
    ids=["dropout", "rand", "attention"],
)
def test_checkpointing_recomputes_the_same_random_numbers(drop):
    def dropped(x):
        return drop(x.exp()).square()

    x = torch.randn(200, requires_grad=True)
    for run in (
        compiled(lambda x: checkpoint(dropped, x, use_reentrant=False) * 1),
        lambda x: checkpoint(compiled(dropped), x, use_reentrant=False),
    ):
        y = run(x)
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * y)


@slow
@pytest.mark.parametrize(
    "shapes, options",
    [
        ([(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8), (2, 1, 5, 7)], {"enable_gqa": True}),
        ([(3, 5, 8), (3, 5, 8), (3, 5, 4)], {"is_causal": True, "scale": 0.3}),
        ([(2, 3, 5, 8), (1, 3, 7, 8), (1, 3, 7, 8), (5, 7)], {}),
    ],
)
def test_attention_is_one_operator_with_pytorchs_strides(shapes, options):
    model = Function(lambda _, *inputs: F.scaled_dot_product_attention(*inputs, **options))
    inputs = [torch.randn(shape).transpose(0, -2).contiguous().transpose(0, -2) for shape in shapes]
    check(model, *[x.requires_grad_() for x in inputs])
    assert compiled(model)(*inputs).stride() == model(*inputs).stride()


@slow
def test_hooks_graph_breaks_and_custom_functions():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.view_as(x))
        backward = staticmethod(lambda _, grad: -grad)

    def forward(self, x):
        x = self.first(x)
        x = x.relu() if x.sum().item() > 0 else x.sigmoid()
        return self.second(Reversed.apply(x))

    model = Function(forward, first=nn.Linear(3, 4), second=nn.Linear(4, 2))
    model.first.register_forward_hook(lambda _, inputs, y: y + 1)
    check(model, torch.randn(5, 3, requires_grad=True))


@slow
def test_sizes_that_depend_on_data_and_branches_within_one_graph():
    def function(x):
        rows = x[x[:, 0] > 0].exp()
        total = (rows @ x.T).sum(0) / rows.shape[0]
        return torch.cond(total.sum() > 0, torch.sin, torch.cos, (total,)) * 2

    run = compiled(function, fullgraph=True)
    for _ in range(4):
        x = torch.randn(9, 3, requires_grad=True)
        model = Function(None)
        torch.testing.assert_close(
            step(run, model, x), step(function, model, x), rtol=1e-4, atol=1e-4
        )


@slow
@pytest.mark.parametrize(
    "function, most",
    [
        (lambda x: (x.exp() * x.shape[0] ** -0.5).sin() + x.var(), 2),
        (
            lambda x: torch.add(x.exp(), x, alpha=1 / x.shape[0]).sin(),
            2 * segment._MOST_VARIANTS + 4,
        ),
    ],
    ids=["an operand", "a setting, which ends up in PyTorch"],
)
def test_a_float_that_follows_the_sizes(function, most, translations):
    run, model = compiled(function, dynamic=True), Function(None)
    for size in range(2, 40):
        x = torch.randn(size, requires_grad=True)
        results = step(run, model, x), step(function, model, x)
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    assert len(translations) <= most


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_dtypes_are_left_to_pytorch(dtype, translations):
    model, x = nn.Linear(3, 2).to(dtype), torch.randn(4, 3).to(dtype)
    assert torch.equal(compiled(model)(x), model(x))
    assert not translations


@slow
def test_mixed_dtypes_devices_and_autocast():
    def function(x, far):
        return (x.exp().double() @ x.double().T).float().tanh(), far + 1

    x, far = torch.randn(4, 3), torch.ones(2, device="meta")
    (y, other), labels = labels_of(lambda: compiled(function)(x, far))
    torch.testing.assert_close(y, function(x, far)[0])
    assert other.is_meta and "float64" in next(each for each in labels if each.name == "mm").detail
    model = nn.Linear(3, 2)
    with torch.autocast("cpu"):
        assert torch.equal(compiled(model)(x), model(x))


def test_bad_input_gets_pytorchs_error_and_spoils_nothing():
    table = nn.Embedding(5, 3)
    run = compiled(table)
    with pytest.raises(IndexError, match="index out of range in self"):
        run(torch.tensor([1, 5]))
    y, labels = labels_of(lambda: run(torch.tensor([1, 4])))
    assert torch.equal(y, table.weight[[1, 4]]) and [each.name for each in labels] == ["forward"]


@slow
def test_empty_overlapping_and_lazy_inputs():
    run = compiled(lambda x: (x.cos().sum(0), x + 1), dynamic=False)
    values = torch.randn(40)
    for x in (
        torch.zeros(0, 3),
        values[1:4].expand(5, 3),
        values.as_strided((4, 3), (2, 1), 5),
        torch._neg_view(values.view(8, 5)),
    ):
        torch.testing.assert_close(run(x), (x.cos().sum(0), x + 1), check_stride=True)


def test_an_offset_into_an_inputs_storage_counts_from_its_start():
    def function(x):
        return x.as_strided((2, 2), (2, 1), 1) * 2

    run, values = compiled(function), torch.arange(16.0)
    for x in values.split(8):
        assert torch.equal(run(x), function(x))


@slow
def test_jagged_tensors():
    rows = torch.nested.nested_tensor([torch.randn(2, 3), torch.randn(4, 3)], layout=torch.jagged)
    model = Function(lambda self, x: self.layer(x.sin()).values(), layer=nn.Linear(3, 5))
    torch.testing.assert_close(step(compiled(model), model, rows), step(model, model, rows))


@slow
def test_threads_share_a_compiled_model():
    model = mobile_network().eval().requires_grad_(False)
    run, images = compiled(model), torch.randn(16, 2, 3, 10, 10)
    run(images[0])
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close([*pool.map(run, images)], [*map(model, images)])


def test_settings_are_refused():
    with pytest.raises(RuntimeError, match="has no settings; leave out options="):
        compiled(lambda x: x + 1, options={"epilogue_fusion": True})(torch.ones(2))


def test_another_version_of_torch_is_named_if_its_interfaces_differ(monkeypatch):
    monkeypatch.setattr(graphs, "aot_autograd", lambda: None)
    monkeypatch.setattr(torch, "__version__", "3.1.0")
    with pytest.raises(RuntimeError, match=r"supports torch 2\.13 and 2\.14, .* torch 3\.1\.0"):
        compiled(lambda x: x + 1)(torch.ones(2))


_RANK = """
import sys, torch
rank, store = int(sys.argv[1]), sys.argv[2]
torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
torch.manual_seed(0)
class Model(torch.nn.Sequential):  # Dynamo would not enter one of PyTorch's own classes
    def forward(self, x):
        return super().forward(x)
model = Model(*[torch.nn.Linear(600, 600) for _ in range(3)], torch.nn.Tanh())
x = torch.randn(2, 4, 600)
expected = torch.autograd.grad(model(x).sum() / 2, [*model.parameters()])
shared = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
run = torch.compile(shared, backend="wingrad")
for _ in range(3):
    model.zero_grad()
    with torch.autograd.profiler.profile() as profile:
        run(x[rank]).sum().backward()
    torch.testing.assert_close([p.grad for p in model.parameters()], expected)
    assert any(event.name.startswith("Wingrad: backward") for event in profile.function_events)
torch.distributed.destroy_process_group()
"""


@slow
def test_distributed_data_parallel_finds_the_backend_without_an_import(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = [sys.executable, "-c", _RANK]
    ranks = [subprocess.Popen([*command, rank, tmp_path / "store"]) for rank in "01"]
    try:
        assert [each.wait(300) for each in ranks] == [0, 0]
    finally:
        for each in ranks:
            each.kill()
