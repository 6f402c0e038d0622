"""An imported model trains its weights and nothing else, wherever its file keeps them."""

import copy

import numpy as np
import onnx
import pytest
import torch
from exchange.exported import runner
from exchange.test_export_models import published
from exchange.test_loading import noise, parsed
from onnx import helper, numpy_helper, parser

import wingrad as wg
from wingrad import nn, optim
from wingrad.onnx.state.renumbering import renumbered

PORTS = "(float[n, 6, 4] x) => (float[] y)"
ANGLES = np.arange(6)[:, None] * np.array([1, 0.1])
STORED = {
    "mask": np.triu(np.full((6, 6), -np.inf), 1),
    "mild": np.triu(np.full((6, 6), -100.0), 1),
    "alibi": -0.3 * np.abs(np.arange(6) - np.arange(6)[:, None]),
    "switch": np.tril(np.ones((6, 4))),
    "sinusoid": np.hstack([np.sin(ANGLES), np.cos(ANGLES)]),
    "rotary": np.cos(np.hstack([ANGLES, ANGLES])),
    "cells": np.arange(24).reshape(6, 4) + 0.5,
    "blur": np.tile([0.25, 0.5, 0.25], (6, 1, 1)),
    "positive": np.array([0.3, 0.9, 1.7, 0.6]),
    "tiny": np.full(4, 1e-5),
    "ones": np.ones(4),
    "zeros": np.zeros((1, 1, 4)),
    "frequencies": 100.0 ** -np.arange(0, 1, 0.25),
    "angles": np.hstack([ANGLES, ANGLES]),
    "number": np.array([0.3]),
}
NORM = "m = ReduceMean(x, last) d = Sub(x, m) q = Mul(d, d) v = ReduceMean(q, last)"
SCORES = "h = MatMul(x, P) t = Transpose<perm = [0, 2, 1]>(h) s = MatMul(h, t)"
# P, Q and R are weights, and F and G are not. The names say nothing, and P is a matrix by default.
CASES = {
    "standardised input": ("a = Sub(x, F) b = Div(a, G) y = MatMul(b, P)", {"G": "positive"}),
    "scaled input": ("a = Mul(x, F) b = Add(a, G) y = MatMul(b, P)", {}),
    "no layer": ("a = Sub(x, F) y = Mul(a, G)", {}),
    "restored output": ("a = Div(x, F) b = MatMul(a, P) y = Mul(b, F)", {"F": "positive"}),
    "bias": ("a = MatMul(x, P) b = Add(Q, a) y = Softmax(b)", {}),
    "one output": ("a = MatMul(x, P) y = Add(a, Q)", {"P": (4, 1), "Q": "number"}),
    "a number": ("a = MatMul(x, P) b = Add(a, F) y = Mul(b, G)", {"F": "number", "G": "number"}),
    "moved": (
        "a = Cast<to = 1>(P) b = Identity(a) c = Reshape(b, square) d = Transpose(c) "
        "e = CastLike(d, x) y = MatMul(x, e)",
        {"P": (16,)},
    ),
    "layer scale": ("a = MatMul(x, P) b = Mul(a, Q) y = Add(x, b)", {"Q": "tiny"}),
    "positions": ("a = Add(x, Q) y = MatMul(a, P)", {"Q": (6, 4)}),
    "class token": (
        "a = MatMul(x, P) b = Expand(Q, tokens) y = Concat<axis = 1>(b, a)",
        {"Q": "zeros"},
    ),
    "norm": (
        f"{NORM} e = Add(v, F) r = Sqrt(e) n = Div(d, r) g = Mul(n, Q) b = Add(g, R) "
        "y = MatMul(b, P)",
        {"F": "tiny", "Q": "ones", "R": "zeros"},
    ),
    "running statistics": (
        "a = MatMul(x, P) r = Sqrt(G) k = Div(Q, r) m = Mul(F, k) o = Sub(R, m) b = Mul(a, k) "
        "y = Add(b, o)",
        {"G": "positive"},
    ),
    **{
        name: (f"{SCORES} a = Mul(s, G) b = Add(a, F) y = Softmax(b)", {"F": name, "G": "number"})
        for name in ("mask", "mild", "alibi")
    },
    "position bias": (f"{SCORES} a = Add(s, Q) y = Softmax(a)", {"Q": (6, 6)}),
    **{
        name: (f"a = MatMul(x, P) y = {operator}(a, F)", {"F": name})
        for name, operator in [
            ("switch", "Mul"),
            ("sinusoid", "Add"),
            ("rotary", "Mul"),
            ("cells", "Add"),
        ]
    },
    "frequencies": (
        "a = Mul(x, F) s = Sin(a) c = Cos(a) b = Add(s, c) y = MatMul(b, P)",
        {"F": "frequencies"},
    ),
    "angles": ("a = MatMul(x, P) c = Cos(F) y = Mul(a, c)", {"F": "angles"}),
    "learned frequencies": (
        "a = MatMul(x, Q) s = Sin(a) c = Cos(a) b = Add(s, c) y = MatMul(b, P)",
        {"Q": (4, 4)},
    ),
    "subtracted and divided by": (
        "a = MatMul(x, P) b = Sub(a, Q) y = Div(b, R)",
        {"R": "positive"},
    ),
    "blur": ("a = MatMul(x, P) y = Conv<group = 6>(a, F)", {"F": "blur"}),
}


def model_of(nodes, stored):
    arrays = {"last": [-1], "square": [4, 4], "tokens": [2, 1, 4]}
    for name in "PQRFG":
        given = stored.get(name, (4, 4) if name == "P" else (4,))
        if f"{name}," in nodes or f"{name})" in nodes:
            arrays[name] = STORED[given].astype(np.float32) if given in STORED else given
    return parsed(PORTS, nodes, **arrays)


def in_nodes(graph):
    for tensor in graph.initializer:
        graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
    del graph.initializer[:]


def in_a_branch(model):
    """The branch takes the initialisers along."""
    inner = helper.make_graph(model.graph.node, "inner", [], model.graph.output)
    inner.initializer.extend(model.graph.initializer)
    inner.node[-1].output[0] = inner.output[0].name = "result"
    other = parser.parse_graph("other () => (float[] same) { same = Identity(x) }")
    del model.graph.node[:], model.graph.initializer[:]
    model.graph.initializer.append(numpy_helper.from_array(np.array(True), "yes"))
    model.graph.node.append(helper.make_node("If", ["yes"], ["y"], then_branch=inner))
    model.graph.node[0].attribute.append(helper.make_attribute("else_branch", other))


def in_a_function(model):
    in_nodes(model.graph)
    nodes, opsets = model.graph.node, model.opset_import
    model.functions.append(helper.make_function("other", "Block", ["x"], ["y"], nodes, opsets))
    del nodes[:]
    nodes.append(helper.make_node("Block", ["x"], ["y"], domain="other"))


PLACES = {
    "initialisers": lambda model: None,
    "nodes": lambda model: in_nodes(model.graph),
    "branch": in_a_branch,
    "function": in_a_function,
}


def names(pairs):
    return {name for name, _ in pairs}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("case", CASES)
def test_only_the_weights_are_parameters(case, place, tmp_path):
    proto, x = model_of(*CASES[case]), noise(2, 6, 4)
    weights = {tensor.name for tensor in proto.graph.initializer} & {*"PQR"}
    onnx.save(proto, tmp_path / "model.onnx")
    [expected] = runner(tmp_path / "model.onnx", check=False)(x)
    PLACES[place](proto)
    model = wg.onnx.load(proto)
    assert names(model.named_parameters()) == weights
    result = model(x)
    np.testing.assert_allclose(result.detach().numpy(), expected, 1e-4, 1e-5)
    if weights:
        (result * wg.tensor(noise(*result.shape))).sum().backward()
        assert all(parameter.grad.any() for parameter in model.parameters())


def test_the_calls_of_a_function_share_its_weights():
    proto = model_of("y = MatMul(x, P)", {})
    weight = torch.tensor(numpy_helper.to_array(proto.graph.initializer[-1]), requires_grad=True)
    in_a_function(proto)
    proto.graph.node[0].input[0] = "once"
    proto.graph.node.insert(0, helper.make_node("Block", ["x"], ["once"], domain="other"))
    model, x = wg.onnx.load(proto), noise(2, 6, 4)
    wg.function(model)(wg.tensor(x)).sum().backward()
    (torch.tensor(x) @ weight @ weight).sum().backward()
    [parameter] = model.parameters()
    np.testing.assert_allclose(parameter.grad.numpy(), weight.grad, 1e-5, 1e-5)


def test_a_loop_has_weights_but_its_sum_starts_at_zero():
    nodes = """w, y = Loop<body = turn (int64 i, bool go, float[] kept, float[] total)
        => (bool on, float[] same, float[] more) {
        on = Identity(go) same = Identity(kept) a = MatMul(x, kept) b = Gather(Q, i)
        c = Add(a, b) more = Add(total, c) }>(turns, , P, start)"""
    start = np.zeros((1, 6, 4), np.float32)
    model = wg.onnx.load(parsed(PORTS, nodes, turns=3, P=(4, 4), Q=(3, 4), start=start))
    assert names(model.named_parameters()) == {"P", "Q"}
    model(noise(1, 6, 4)).sum().backward()
    assert model.Q.grad.tolist() == [[6] * 4] * 3


def network(framework):
    """A fresh model, in which many tensors have equal values."""

    class Network(framework.nn.Module):
        def __init__(self):
            super().__init__()
            layers, Parameter = framework.nn, framework.nn.Parameter  # noqa: N806
            self.register_buffer("shift", framework.rand(3, 1, 1))
            self.register_buffer("spread", framework.rand(3, 1, 1) + 1)
            self.register_buffer("causal", framework.full((5, 5), -np.inf).triu(1))
            self.register_buffer("scale", framework.tensor(0.35))
            self.stem = layers.Sequential(layers.Conv2d(3, 4, 2, 2), layers.ReLU())
            self.batch_norm, self.norm = layers.BatchNorm2d(4), layers.LayerNorm(4)
            self.plain = layers.LayerNorm(4, elementwise_affine=False)
            self.token = Parameter(framework.zeros(1, 1, 4))
            self.places = Parameter(framework.randn(1, 5, 4))
            self.layer_scale = Parameter(framework.full((4,), 0.1))
            self.gate = Parameter(framework.tensor([0.7]))
            self.head = layers.Linear(4, 1)

        def forward(self, x):
            x = self.batch_norm(self.stem((x - self.shift) / self.spread)).flatten(2)
            x = framework.cat([self.token, x], 1) + self.places
            h = self.norm(x)
            scores = h @ h.transpose(1, 2) * self.scale + self.causal
            x = x + self.layer_scale * (scores.softmax(-1) @ h)
            return self.head(x + self.gate * self.plain(x))

    return Network().eval()


@pytest.mark.filterwarnings("ignore")  # PyTorch's, about its exporters
@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"dynamo": False, "opset_version": 14}, id="norms spelt out"),
        pytest.param({"dynamo": False, "opset_version": 18}, id="torchscript"),
        pytest.param({"dynamo": True}, id="dynamo", marks=pytest.mark.slow),
    ],
)
def test_an_export_by_pytorch_trains_as_pytorch_does(options, tmp_path):
    if options["dynamo"]:
        pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    original, x = network(torch), torch.randn(1, 3, 4, 4)
    torch.onnx.export(original, (x,), tmp_path / "model.onnx", **options)
    model = wg.onnx.load(tmp_path / "model.onnx")
    sizes = [sorted(p.numel() for p in each.parameters()) for each in (model, original)]
    assert sizes[0] == sizes[1]
    original(x).square().sum().backward()
    torch.optim.SGD(original.parameters(), lr=0.05).step()
    optim.SGD(model.parameters(), lr=0.05).minimize(model(x.numpy()).square().sum())
    np.testing.assert_allclose(model(x.numpy()).detach().numpy(), original(x).detach(), atol=1e-5)


def module_of(framework, forward, parameters, buffers):
    """`forward(m, x)` has the layers `m.first` and `m.last`, and tensors of the given shapes."""

    class Model(framework.nn.Module):
        def forward(self, x):
            return self.last(x) + forward(self, x).sum()

    model = Model()
    model.first, model.last = framework.nn.Linear(4, 4), framework.nn.Linear(4, 2)
    for name, shape in parameters.items():
        model.register_parameter(name, framework.nn.Parameter(framework.randn(shape)))
    for name, value in buffers.items():
        is_shape = isinstance(value, tuple)
        tensor = framework.rand(value) + 0.5 if is_shape else framework.tensor(value)
        model.register_buffer(name, tensor)
    return model.eval()


def vectors(keys):
    return dict.fromkeys(keys.split(), (4,))


def circle(angles):
    return angles.sin() + angles.cos()


def restoring(keys):
    def forward(m, x):
        a, b, c, d = (getattr(m, name) for name in keys.split())
        return m.first((x - a) / b) * c + d

    return forward, {}, vectors(keys)


def batch_norm(mean, variance):
    def forward(m, x):
        centred = m.first(x) - getattr(m, mean)
        return centred * (getattr(m, variance) + 1e-5).rsqrt() * m.gain + m.offset

    return forward, vectors("gain offset"), vectors(f"{mean} {variance}")


MODULES = {
    "angles from a layer": (lambda m, x: circle(m.first(x)), {}, {}),
    "frequencies": (lambda m, x: circle(m.first(x) * m.f), {}, {"f": [1, 0.1, 0.01, 0.001]}),
    "centres": (lambda m, x: (m.first(x)[:, None] - m.centers) ** 2, {"centers": (3, 4)}, {}),
    "centres of inputs": (lambda m, x: m.first((x - m.c) ** 2), vectors("c"), {}),
    "mixture": (
        lambda m, x: ((m.first(x)[:, None] - m.means) / m.sigma) ** 2,
        {"means": (3, 4), "sigma": (3, 4)},
        {},
    ),
    "mixture of numbers": (
        lambda m, x: ((m.first(x)[..., None] - m.means) / m.stds) ** 2,
        vectors("means stds"),
        {},
    ),
    "cut points": (lambda m, x: (m.first(x) - m.cuts).sigmoid(), vectors("cuts"), {}),
    "temperature": (lambda m, x: m.first(x) / m.temperature, {"temperature": (1,)}, {}),
    "learned mean": (lambda m, x: m.first(x) + m.mean, vectors("mean"), {}),
    "flow": (lambda m, x: m.first(x) * m.log_std.exp() + m.mean, vectors("log_std mean"), {}),
    "bias of each item": (lambda m, x: m.first(x) + m.ib[(x > 0).long()], {"ib": (9,)}, {}),
    "schedule": (lambda m, x: m.first(x) * m.a[(x > 0).long()], {}, {"a": [0.9, 0.8, 0.5, 0.1]}),
    "restored": restoring("mean_x std_x std_y mean_y"),
    "restored, in Greek": restoring("mu_x sigma_x sigma_y mu_y"),
    "restored with the input's mean": (
        lambda m, x: m.first(x - m.a) * m.b + m.a,
        {},
        vectors("a b"),
    ),
    "batch norm": batch_norm("running_mean", "running_var"),
    "batch norm without names": batch_norm("a", "b"),
}


@pytest.mark.filterwarnings("ignore")  # PyTorch's, about its exporters
@pytest.mark.parametrize("case", MODULES)
def test_the_parameters_are_those_of_the_pytorch_module(case, tmp_path):
    torch.manual_seed(0)
    original, path = module_of(torch, *MODULES[case]), tmp_path / "model.onnx"
    torch.onnx.export(original, (torch.randn(2, 4),), path, dynamo=False)
    assert names(wg.onnx.load(path).named_parameters()) == names(original.named_parameters())


@pytest.mark.parametrize("case", MODULES)
def test_the_parameters_are_those_of_the_module_that_0_1_exported(case, tmp_path):
    wg.manual_seed(0)
    original = module_of(wg, *MODULES[case])
    model = without_marks(original, wg.randn(2, 4), tmp_path / "model.onnx")
    assert names(model.named_parameters()) == names(original.named_parameters())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_output_that_is_the_same_for_all_inputs_trains(dynamo, tmp_path):
    class Policy(torch.nn.Linear):
        def forward(self, x):
            return (super().forward(x)[:, None] - self.prototypes).square(), self.log_std.exp()

    if dynamo:
        pytest.importorskip("onnxscript")
    original, x = Policy(4, 6).eval(), torch.randn(2, 4)
    original.prototypes = torch.nn.Parameter(torch.randn(3, 6))
    original.log_std = torch.nn.Parameter(torch.zeros(5))
    torch.onnx.export(original, (x,), tmp_path / "model.onnx", dynamo=dynamo)
    model = wg.onnx.load(tmp_path / "model.onnx")
    gradients = []
    for each, given in ((model, x.numpy()), (original, x)):
        sum(output.sum() for output in each(given)).backward()
        gradients.append({p.numel(): p.grad.numpy().ravel() for p in each.parameters()})
    assert gradients[0].keys() == gradients[1].keys()
    for size, expected in gradients[1].items():
        np.testing.assert_allclose(gradients[0][size], expected, 1e-4, 1e-5)


def test_our_export_says_exactly_what_each_tensor_is(tmp_path):
    original, path = network(wg), tmp_path / "model.onnx"
    original.head.weight.requires_grad_(False)
    weight = original.stem[0].weight.detach()
    del original.stem[0].weight
    original.stem[0].register_buffer("weight", weight)  # it looks like a weight
    original.shift = nn.Parameter(original.shift)  # and this does not
    del original.token
    original.token = wg.randn(1, 1, 4)  # no member at all
    model = original
    for _ in range(2):
        wg.onnx.export(model, (wg.randn(1, 3, 4, 4),), path)
        model = wg.onnx.load(path)
        trained = [{k: p.requires_grad for k, p in m.named_parameters()} for m in (model, original)]
        assert trained[0] == trained[1]
        unused = {"batch_norm.num_batches_tracked"}
        assert names(model.named_buffers()) == names(original.named_buffers()) - unused


def test_a_graph_says_which_variables_train(tmp_path):
    with wg.Graph() as graph:
        x = wg.placeholder((2,), name="x")
        y = x / wg.Variable([1.0, 2.0], name="free") * wg.Variable([0.3, 0.4], False, name="held")
    wg.onnx.export(graph, y, tmp_path / "model.onnx")
    model = wg.onnx.load(tmp_path / "model.onnx")
    assert (names(model.named_parameters()), names(model.named_buffers())) == ({"free"}, {"held"})


def without_marks(original, x, path):
    """As the exports of 0.1 are."""
    wg.onnx.export(original, (x,), path)
    proto = onnx.load(path)
    for tensor in proto.graph.initializer:
        tensor.ClearField("doc_string")
    return wg.onnx.load(proto)


def test_an_export_without_marks_is_judged_like_any_file(tmp_path):
    original = network(wg)
    model = without_marks(original, wg.randn(1, 3, 4, 4), tmp_path / "model.onnx")
    assert names(model.named_parameters()) == names(original.named_parameters())


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("mnist", 5994),
        ("SqueezeNet_fp16", 1_235_496),  # as torchvision's squeezenet1_1
        pytest.param("Xenova/all-MiniLM-L6-v2", 22_565_376, marks=pytest.mark.slow),  # no pooler
    ],
)
def test_a_published_model_has_its_published_size(name, count):
    assert sum(each.numel() for each in wg.onnx.load(published(name)).parameters()) == count


def changed_since_0_1():
    """0.1 had the parameters F, P, G and Q, and lacked R."""
    nodes = """a = Sub(x, F) b = Div(a, G) c = MatMul(b, P) d = Add(c, Q)
        R = Constant<value = float[4, 1] {0.1, 0.7, -0.2, 0.4}>() y = MatMul(d, R)"""
    return wg.onnx.load(parsed(PORTS, nodes, F=(4,), P=(4, 4), G=(4,), Q=(4,)))


def test_a_state_dict_of_0_1_loads_whole():
    model = nn.Sequential(changed_since_0_1())
    saved = {f"0.{name}": wg.randn_like(getattr(model[0], name)) for name in "FPGQ"}
    model.load_state_dict(saved)
    state = model.state_dict()
    assert all(wg.equal(state[key], value) for key, value in saved.items())
    del state["0.F"]
    with pytest.raises(wg.ArgumentError, match=r"0\.F"):
        model.load_state_dict(state)


def test_tensors_that_0_1_left_merged_both_take_its_value():
    proto = parsed(PORTS, "Q = Identity(P) a = MatMul(x, P) y = MatMul(a, Q)", P=(4, 4))
    proto.producer_name, proto.graph.node[0].name = "pytorch", "Identity_0"
    model, saved = wg.onnx.load(proto), wg.randn(4, 4)
    model.load_state_dict({"P": saved})
    assert model.P is not model.Q and model.P.tolist() == model.Q.tolist() == saved.tolist()


def test_an_optimisers_state_of_0_1_finds_its_parameters():
    model = copy.deepcopy(changed_since_0_1())
    former = {name: nn.Parameter(getattr(model, name).detach()) for name in "FPGQ"}
    old, new = optim.Adam(former.values()), optim.Adam(model.parameters())
    old.minimize(sum(each.square().sum() for each in former.values()))
    new.load_state_dict(old.state_dict())
    for name in "PQ":
        assert wg.equal(
            new.state[getattr(model, name)]["exp_avg"], old.state[former[name]]["exp_avg"]
        )
    assert not new.state.get(model.R)
    new.minimize(model(noise(2, 6, 4)).sum())
    assert renumbered(new.state_dict(), new.param_groups)["param_groups"][0]["params"] == [0, 1, 2]
