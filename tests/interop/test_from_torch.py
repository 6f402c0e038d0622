import copy
import gc
import pickle
import subprocess
import sys
import weakref
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as TF
from torch import nn

import wingrad as wg
import wingrad.nn.functional as F
from wingrad.interop import from_torch

slow = pytest.mark.slow


class Of(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True))
        self.norm, self.drop = nn.BatchNorm2d(8), nn.Dropout(0.5)
        self.mix, self.head, self.unused = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(2, 2)
        self.head.weight = self.mix.weight
        self.mix.bias.requires_grad = False
        self.register_buffer("shift", torch.randn(8), persistent=False)

    def forward(self, image):
        x = self.norm(TF.max_pool2d(self.stem(image), 2))
        x = TF.adaptive_avg_pool2d(x * x, 1).view(x.size(0), -1) + self.shift
        return self.head(self.drop(self.mix(x)))


@pytest.fixture(scope="module")
def converted_once():
    torch.manual_seed(0)
    net = Net()
    return net, from_torch(net, torch.randn(1, 3, 8, 8))


@pytest.fixture
def pair(converted_once):
    return copy.deepcopy(converted_once)


def ours(x):
    return wg.tensor(x.detach().numpy())


def assert_close(actual, expected):
    assert tuple(actual.shape) == tuple(expected.shape)
    np.testing.assert_allclose(actual.detach().numpy(), expected.detach().numpy(), 1e-4, 1e-5)


def assert_same_step(original, module, *inputs, call=None):
    """Compares the outputs, the gradients and the buffers."""
    original.zero_grad()
    module.zero_grad()
    expected, actual = original(*inputs), (call or module)(*map(ours, inputs))
    assert_close(actual, expected)
    weights = torch.randn_like(expected)
    (expected * weights).mean().backward()
    (actual * ours(weights)).mean().backward()
    for own, other in zip(module.parameters(), original.parameters(), strict=True):
        assert (own.grad is None) == (other.grad is None)
        if other.grad is not None:
            assert_close(own.grad, other.grad)
    for own, other in zip(module.buffers(), original.buffers(), strict=True):
        assert_close(own, other)


def test_the_members_are_the_originals(pair):
    net, module = pair
    assert list(module.state_dict()) == list(net.state_dict())
    for listing in ("named_parameters", "named_buffers"):
        own, other = ([(k, x.requires_grad) for k, x in getattr(m, listing)()] for m in pair)
        assert own == other
    assert module.head.weight is module.mix.weight
    assert module.training


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("frozen", [(), ("norm",), ("stem", "norm"), ("",)])
def test_each_layer_follows_its_own_mode_at_any_size(pair, traced, frozen):
    for model in pair:
        for name in ("drop", *frozen):
            model.get_submodule(name).eval()
    call = wg.function(pair[1]) if traced else None
    for shape in (2, 3, 8, 8), (5, 3, 6, 11), (1, 3, 9, 4):
        assert_same_step(*pair, torch.randn(shape), call=call)


def test_lists_and_dicts_of_parameters_are_indexed():
    members = {"row": nn.ParameterList([torch.ones(2)]), "table": nn.ParameterDict()}
    members["table"]["a"] = nn.Parameter(torch.ones(2))
    model = Of(lambda self, x: x * self.row[0] + self.table["a"], **members)
    module = from_torch(model, torch.ones(2))
    assert [*map(id, module.parameters())] == [id(module.row[0]), id(module.table["a"])]


def test_batch_norms_are_found_by_their_class(pair):
    assert sum(isinstance(each, wg.nn.BatchNorm2d) for each in pair[1].modules()) == 2


def test_dropout_is_live_whenever_its_layer_trains(pair):
    run, x = wg.function(pair[1]).eval(), wg.randn(4, 3, 8, 8)
    with wg.no_grad():
        assert wg.equal(run(x), run(x))
        run.drop.train()
        assert not wg.equal(run(x), run(x))


def test_wg_function_runs_the_python_once_for_all_sizes(pair, monkeypatch):
    net, module = (each.eval() for each in pair)
    kind, runs = type(module._traces.bodies[0]), []
    monkeypatch.setattr(kind, "run", lambda *args, run=kind.run: runs.append(1) or run(*args))
    traced = wg.function(module)
    for shape in (2, 3, 8, 8), (3, 3, 12, 10), (4, 3, 8, 16):
        with wg.no_grad():
            assert_close(traced((x := torch.randn(shape)).numpy()), net(x))
    assert len(runs) == 1


def test_trained_weights_load_back(pair, tmp_path):
    net, module = pair
    x, labels = wg.randn(32, 3, 8, 8), wg.arange(32) % 2
    x[:, 0] += 2 * labels.view(-1, 1, 1)
    optimizer = wg.optim.Adam(module.parameters(), 0.03)
    wg.train.Trainer(module, optimizer, F.cross_entropy).fit([(x, labels)], epochs=60)
    wg.save(module.state_dict(), tmp_path / "net.safetensors")
    net.load_state_dict(
        {k: torch.tensor(v.numpy()) for k, v in wg.load(tmp_path / "net.safetensors").items()}
    )
    scores = net.eval()(torch.tensor(x.numpy()))
    assert_close(module.eval()(x), scores)
    assert scores.argmax(1).tolist() == labels.tolist()


def test_it_exports_quantises_and_pickles(pair, tmp_path):
    net, module = (each.eval() for each in pair)
    x, path = torch.randn(64, 3, 10, 12), tmp_path / "net.onnx"
    wg.onnx.export(module, ours(x[:2]), path, dynamic_batch=True)
    (y,) = onnxruntime.InferenceSession(path).run(None, {"image": x.numpy()})
    assert_close(wg.tensor(y), net(x))
    small = wg.quantize(module, ours(x).split(16))
    assert 0 < np.abs(small(ours(x)).numpy() - y).max() < 0.05 * np.abs(y).max()
    assert_close(pickle.loads(pickle.dumps(module))(x), net(x))


def test_inputs_follow_the_weights_dtype_and_may_require_pytorchs_gradient(pair):
    net, module = (each.eval() for each in pair)
    x = torch.randn(2, 3, 8, 8, requires_grad=True)
    assert_close(module(x), net(x))
    y = module.double()(x.double())
    assert y.dtype is wg.float64
    assert_close(y, net.double()(x.double()))


def test_what_the_trace_would_ignore_is_refused(pair):
    module = pair[1]
    for change in (
        lambda: setattr(module, "head", wg.nn.Linear(8, 2)),
        lambda: setattr(module.stem, "0", wg.nn.Identity()),
        lambda: setattr(module.drop, "p", 0.0),
        lambda: delattr(module, "head"),
        lambda: module.stem[0].register_forward_hook(print),
        lambda: module.stem(wg.ones(1, 3, 8, 8)),
    ):
        with pytest.raises(wg.ArgumentError, match="convert it again"):
            change()


def test_bad_calls_name_their_cause(pair):
    module = pair[1]
    with pytest.raises(wg.ShapeError, match=r"image.shape\[1\] must be 3"):
        module(wg.ones(2, 4, 8, 8))
    with pytest.raises(wg.ShapeError, match="image must have 4 dimensions"):
        wg.function(module)(wg.ones(3, 8, 8))
    with pytest.raises(wg.DTypeError, match="example was float32"):
        module(wg.ones(2, 3, 8, 8).long())
    with pytest.raises(wg.ArgumentError, match="inputs image, but got 0 by position, x"):
        module(x=wg.ones(2, 3, 8, 8))
    with pytest.raises(wg.ArgumentError, match=r"do not fit Net\.forward"):
        from_torch(pair[0], {"x": torch.ones(2, 3, 8, 8)})
    with pytest.raises(wg.ArgumentError, match=r"from_torch takes a torch\.nn\.Module"):
        from_torch(module, torch.ones(2, 3, 8, 8))
    with pytest.raises(wg.ArgumentError, match="from_torch"):
        wg.function(pair[0])


def test_the_original_is_left_alone_and_let_go():
    def forward(self, x):
        self.calls += 1
        return self.norm(x + torch.randint(0, 1, ()))

    model = Of(forward, norm=nn.BatchNorm1d(3), idle=nn.Dropout().eval(), calls=0)
    x, state = torch.randn(4, 3), torch.get_rng_state()
    module = from_torch(model, x)
    module(x)
    assert (model.training, model.idle.training, model.calls) == (True, False, 0)
    assert not (model.norm.running_mean.any() or model.norm.num_batches_tracked)
    assert torch.equal(torch.get_rng_state(), state)
    assert "training" not in vars(nn.Module)
    references = [weakref.ref(model), weakref.ref(model.norm.weight)]
    del model
    gc.collect()
    assert [each() for each in references] == [None, None]


@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_no_fake_tensor_stays_in_the_originals_lists_and_dicts():
    def forward(self, x):
        self.seen["inputs"].append(x)
        return x + self.cache.setdefault("ramp", torch.arange(3))

    model = Of(forward, seen={"inputs": []}, cache={})
    from_torch(model, torch.ones(2, 3))
    assert (model.seen, model.cache) == ({"inputs": []}, {})


def test_a_branch_on_a_size_is_guarded(tmp_path):
    model = Of(lambda _, x: x * 2 if x.shape[1] > 4 else x + 1).eval()
    module = from_torch(model, torch.ones(2, 6))
    for run in module, wg.function(module):
        with wg.no_grad():
            assert run(wg.ones(3, 5)).tolist() == [[2] * 5] * 3
            with pytest.raises(wg.ShapeError, match=r"only where x.shape\[1\] > 4"):
                run(wg.ones(3, 4))
    with pytest.warns(UserWarning, match="will not check"):
        wg.onnx.export(module, wg.ones(2, 6), tmp_path / "a.onnx", dynamic_axes={"x": [1]})


@pytest.mark.parametrize("batch", [1, pytest.param(3, marks=slow)])
def test_a_batch_of_one_may_take_another_way(batch):
    model = Of(lambda _, x: x + 1 if x.shape[0] == 1 else x * 3)
    run = wg.function(from_torch(model, torch.ones(batch, 2)))
    for size in 4, 1, 2:
        assert_close(run(x := torch.randn(size, 2)), model(x))


@pytest.mark.filterwarnings("error")
def test_an_example_of_one_suits_a_batch_norm_that_trains():
    model = nn.BatchNorm1d(3)
    module = from_torch(model, torch.randn(1, 3))
    assert_same_step(model, module, torch.randn(4, 3))
    assert_same_step(model.eval(), module.eval(), torch.randn(1, 3))


def test_code_that_depends_on_the_mode_needs_one_mode():
    inner = Of(lambda self, x: x * 2 if self.training else x + 5)
    model = Of(lambda self, x: self.inner(self.norm(x)) * (1 + self.training), inner=inner)
    model.norm = nn.BatchNorm1d(3)
    module, x = from_torch(model, torch.randn(4, 3)), torch.randn(5, 3)
    for change in (lambda m: m.eval()), (lambda m: m.train()), (lambda m: m.norm.eval()):
        change(model), change(module)
        assert_same_step(model, module, x)
    module.inner.eval()
    with pytest.raises(wg.GraphError, match="inner cannot have a mode apart"):
        module(x)
    model.inner.eval()
    assert_same_step(model, from_torch(model, x), x)


def test_stopped_gradients_and_writes_are_kept():
    def forward(self, x):
        with torch.no_grad():
            teacher = self.teacher(x).clone()
            before = self.total.clone()
            self.total.add_(teacher.mean(0))
            self.student.weight.clamp_(-0.2, 0.2)
        y = self.student(x)
        y[:, 0] *= 2
        return y * y.detach() + teacher + before + self.table

    layers = {"teacher": nn.Linear(3, 3), "student": nn.Linear(3, 3)}
    model = Of(forward, **layers, total=nn.Buffer(torch.zeros(3)), table=torch.randn(3))
    module = from_torch(model, torch.randn(4, 3))
    for call in wg.function(module), module:
        assert_same_step(model, module, torch.randn(5, 3), call=call)
    assert_close(module.student.weight, model.student.weight)


@slow
def test_a_clone_of_running_statistics_is_apart_from_them():
    def forward(self, x):
        mean, variance = self.norm.running_mean, self.norm.running_var
        before = mean.view(1, -1).clone()
        trial = TF.batch_norm(x, mean.clone(), variance.clone(), training=True)
        return self.norm(x) + before + trial

    model = Of(forward, norm=nn.BatchNorm1d(3))
    module = from_torch(model, torch.randn(4, 3))
    for call in wg.function(module), module:
        assert_same_step(model, module, torch.randn(5, 3), call=call)


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.view_as(x))
    backward = staticmethod(lambda _, grad: -grad)


def test_a_custom_backward_is_not_silently_dropped():
    model = Of(lambda self, x: Reversal.apply(self.layer(x)) * 2, layer=nn.Linear(3, 3))
    y = from_torch(model, x := torch.randn(2, 3))(x)
    assert_close(y, model(x))
    with pytest.raises(wg.AutogradError, match="backward of Reversal"):
        y.sum().backward()


@slow
def test_a_custom_backward_among_frozen_layers_matters_once_they_train():
    layers = {"stem": nn.Linear(3, 3).requires_grad_(False), "head": nn.Linear(3, 3)}
    model = Of(lambda self, x: self.head(self.turn(self.stem(x))), **layers, turn=Reversal.apply)
    module = from_torch(model, x := torch.randn(2, 3))
    for call in module, wg.function(module):
        module.stem.requires_grad_(False)
        assert_same_step(model, module, x, call=call)
        with pytest.raises(wg.AutogradError, match="backward of Reversal"):
            call(ours(x).requires_grad_()).sum().backward()
        module.stem.requires_grad_()
        with pytest.raises(wg.AutogradError, match="backward of Reversal"):
            call(ours(x)).sum().backward()


def test_a_hook_on_a_gradient_is_not_silently_dropped():
    def forward(self, x):
        (y := self.layer(x)).register_hook(torch.neg)
        return y * 2

    y = from_torch(Of(forward, layer=nn.Linear(3, 3)), x := torch.randn(2, 3))(x)
    with pytest.raises(wg.AutogradError, match="a tensor's hook"):
        y.sum().backward()


@dataclass
class Result:
    logits: torch.Tensor
    extras: dict


torch.export.register_dataclass(Result)
Pair = namedtuple("Pair", ["first", "second"])


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 8, padding_idx=0), nn.Embedding(16, 8)
        self.qkv, self.norm = nn.Linear(8, 24), nn.LayerNorm(8)

    def forward(self, tokens, mask=None, causal=True):
        x = self.words(tokens) + self.places(torch.arange(tokens.shape[1]))
        heads = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        dropout = 0.5 if self.training else 0.0
        y = TF.scaled_dot_product_attention(*heads, mask[:, None, None].bool(), dropout, causal)
        return Result(y.transpose(1, 2).flatten(2), {"pair": Pair(x, None)})


@slow
def test_the_trainer_feeds_keywords_and_judges_nested_outputs():
    batch = {"tokens": wg.randint(0, 20, (4, 5)), "mask": wg.ones(4, 5)}
    module = from_torch(Encoder(), batch | {"causal": False})
    optimizer, target = wg.optim.Adam(module.parameters(), 0.05), wg.ones(4, 5, 8)
    trainer = wg.train.Trainer(module, optimizer, lambda y, to: F.mse_loss(y.logits, to))
    before = F.mse_loss(module.eval()(**batch).logits, target)
    trainer.fit([(batch, target)], epochs=30)
    assert F.mse_loss(module.eval()(**batch).logits, target) < before / 5


def test_keywords_and_nested_outputs():
    model, ones = Encoder().eval(), torch.ones(2, 5, dtype=torch.int64)
    module = from_torch(model, {"mask": ones, "causal": False, "tokens": ones})
    tokens, mask = torch.randint(20, (3, 9)), torch.ones(3, 9, dtype=torch.int64).tril(4)
    expected = model(tokens, mask, False)
    for y in module(tokens, mask), wg.function(module)(mask=mask, tokens=tokens, causal=False):
        assert_close(y.logits, expected.logits)
        assert y[0] is y["logits"] is y.logits
        assert_close(y.extras["pair"].first, expected.extras["pair"].first)
    assert not wg.equal(module.train()(tokens, mask).logits, module(tokens, mask).logits)
    module.training = False  # its own attention, while its layers still train
    assert_close(module(tokens, mask).logits, expected.logits)
    with pytest.raises(wg.ArgumentError, match="converted for causal=False, not True"):
        module(tokens, mask, True)
    with pytest.raises(wg.ShapeError, match=r"must be tokens.shape\[1\]"):
        module(tokens, mask[:, :4])


def _recurrent(layer):
    def forward(self, x):
        y, state = self.layer(x)
        return y + sum(each.sum() for each in (state if isinstance(state, tuple) else [state]))

    return Of(forward, layer=layer)


SEQUENCES, IMAGES = [(2, 5, 4), (3, 7, 4), (1, 2, 4)], [(2, 4, 8, 8), (3, 4, 12, 16), (1, 4, 8, 8)]
LAYERS = {
    "gru": (lambda: _recurrent(nn.GRU(4, 6, 2, bias=False)), SEQUENCES),
    "rnn": (lambda: _recurrent(nn.RNN(4, 6, nonlinearity="relu", batch_first=True)), SEQUENCES),
    "projection": (lambda: _recurrent(nn.LSTM(4, 6, 2, bias=False, proj_size=3)), SEQUENCES),
    "transformer": (lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True), SEQUENCES),
    "norms": (
        lambda: nn.Sequential(
            nn.Conv2d(4, 4, 2, padding="same", bias=False),
            nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
            nn.GroupNorm(2, 4),
            nn.Dropout2d(0.0, inplace=True),
            nn.AdaptiveAvgPool2d((2, 3)),
            nn.RMSNorm(3),
        ),
        IMAGES,
    ),
    "resizing": (
        lambda: nn.Sequential(
            nn.ConvTranspose2d(4, 4, 3, 2, 1, 1, groups=2),
            nn.AvgPool2d(3, 2, 1, count_include_pad=False),
            nn.Upsample(scale_factor=2),
            nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"),
            Of(lambda _, x: TF.interpolate(x, (x.shape[2] // 2, 5), mode="bilinear")),
        ),
        IMAGES,
    ),
    "in place": (
        lambda: Of(
            lambda self, x: torch.cat(self.steps(x).add_(x).mul_(2).chunk(2, 1)[::-1], 1),
            steps=nn.Sequential(nn.Conv2d(4, 4, 1), nn.Hardswish(True), nn.ReLU6(True)),
        ),
        IMAGES,
    ),
    "numbers": (
        lambda: Of(
            lambda self, x: self.layer(x)[x[..., 0] > 0].sum(0) / x.shape[1] ** 0.5,
            layer=nn.Linear(4, 4),
        ),
        SEQUENCES,
    ),
    "loss": (
        lambda: Of(
            lambda self, x: TF.cross_entropy(self.layer(x), x.softmax(1), label_smoothing=0.1),
            layer=nn.Linear(4, 4),
        ),
        SEQUENCES,
    ),
}
LSTM = lambda: _recurrent(nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True)), SEQUENCES


@pytest.mark.filterwarnings("ignore:.*(padding='same'|oneDNN)")
@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        pytest.param(*LSTM, id="lstm"),
        *(pytest.param(*case, id=name, marks=slow) for name, case in LAYERS.items()),
    ],
)
def test_whole_layers_match_at_other_sizes(make, shapes):
    module = pickle.loads(pickle.dumps(from_torch(model := make(), torch.randn(shapes[0]))))
    for training, call in (True, module), (False, wg.function(module)):
        model.train(training), module.train(training)
        for shape in shapes:
            assert_same_step(model, module, torch.randn(shape), call=call)


@torch.library.custom_op("wingrad_tests::unknown", mutates_args=())
def unknown(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


unknown.register_fake(torch.empty_like)


def test_one_error_names_all_that_is_lacking():
    layers = Of(lambda _, x: unknown(x)), Of(lambda _, x: torch.linalg.matrix_exp(x))
    with pytest.raises(wg.GraphError) as raised:
        from_torch(nn.Sequential(*layers, Of(lambda _, x: unknown(x))), torch.ones(3, 3))
    assert "wingrad_tests.unknown.default, in 0, 2\n" in str(raised.value)
    assert "linalg_matrix_exp.default, in 1\n" in str(raised.value)
    assert "torch.compile" in str(raised.value)


def test_a_mode_that_cannot_be_traced_spoils_only_itself():
    model = Of(lambda self, x: -x if self.training and x.sum() > 0 else x + 1)
    with pytest.raises(wg.GraphError, match=r"cannot trace Of in training mode \(call eval"):
        from_torch(model, torch.ones(2))
    with pytest.warns(UserWarning, match="cannot run in training mode"):
        module = from_torch(model.eval(), torch.ones(2))
    assert module(wg.ones(3)).tolist() == [2, 2, 2]
    with pytest.raises(wg.GraphError, match="not converted for training mode"):
        module.train()(wg.ones(3))


def test_importing_interop_does_not_import_torch():
    code = "import sys, wingrad; wingrad.interop.from_torch; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
