"""The composed functions of `F`: against PyTorch, traced at several sizes, and exported."""

import numpy as np
import pytest
import torch
from nn.twins import compare, normal

import wingrad as wg
import wingrad.nn.functional as F

pytestmark = pytest.mark.usefixtures("device")


def images(n):
    return [normal(n, 4, n + 3, 6)]


def pair(n):
    return [normal(n, 5), normal(n, 5, seed=2)]


def labelled(n):
    return [normal(n, 5), np.arange(n) % 5]


def signed(n):
    return [*pair(n), np.arange(n) % 2 * 2.0 - 1]


def bags(n):
    return [normal(6, 3), np.arange(n + 4) % 5, np.array([0, 2, 2, n + 3])]


def speech(n):
    targets = np.arange(3 * n).reshape(n, 3) // 2 % 3 + 1
    return [normal(n + 6, n, 4), targets, np.arange(n) + 7, np.arange(n) % 4]


def unpooled(f, x):
    return f.max_unpool2d(*f.max_pool2d(x, 3, 2, return_indices=True), 3, 2, output_size=x.shape)


def attended(f, x, weight, bias):
    tensors = weight, bias, bias[None, None, :4], bias[None, None, 8:]
    options = True, 0.0, weight[:4], bias[4:8]
    return f.multi_head_attention_forward(x, x.cos(), x.sin(), 4, 2, *tensors, *options)[0]


def warped(mode, padding):
    def call(f, x, theta):
        return f.grid_sample(x, f.affine_grid(theta, x.shape, False), mode, padding, False)

    return call, lambda n: [*images(n), normal(n, 2, 3)]


CASES = {
    "unfold": (lambda f, x: f.unfold(x, (2, 3), (2, 1), 1, (1, 2)), images),
    "fold": (lambda f, x: f.fold(f.unfold(x, 3, 1, 1, 2), x.shape[2:], 3, 1, 1, 2), images),
    "lanczos": (lambda f, x: f.interpolate(x, (4, 9), mode="lanczos", antialias=True), images),
    "glu": (lambda f, x: f.glu(x, 1), images),
    "channel_shuffle": (lambda f, x: f.channel_shuffle(x, 2), images),
    "local_response_norm": (lambda f, x: f.local_response_norm(x, 2, 0.5), images),
    "lp_pool": (lambda f, x: f.lp_pool2d(x.relu(), 2, 2), images),
    "max_unpool": (unpooled, images),
    "shrinks": (lambda f, x: f.threshold(f.softshrink(f.hardshrink(x), 0.7), 0.1, 2), images),
    "bilinear_warp": warped("bilinear", "zeros"),
    "bicubic_warp": warped("bicubic", "reflection"),
    "bilinear": (lambda f, a, b, w: f.bilinear(a, b, w), lambda n: [*pair(n), normal(2, 5, 5)]),
    "pdist": (lambda f, x, _: f.pdist(x), pair),
    **{
        f"bag_{mode}": (
            lambda f, w, i, o, m=mode: f.embedding_bag(i, w, o, mode=m, padding_idx=3),
            bags,
        )
        for mode in ("sum", "mean", "max")
    },
    "by_frequency": (lambda f, w, i, _: f.embedding(i, w, scale_grad_by_freq=True), bags),
    "ctc": (lambda f, x, *others: f.ctc_loss(x.log_softmax(2), *others), speech),
    "multi_margin": (lambda f, x, y: f.multi_margin_loss(x, y, 2), labelled),
    "cosine_embedding": (lambda f, *x: f.cosine_embedding_loss(*x, -0.5), signed),
    "triplet": (lambda f, a, b: f.triplet_margin_loss(a, b, a.cos(), swap=True), pair),
    "gaussian": (lambda f, a, b: f.gaussian_nll_loss(a, b, (2 * a).exp(), eps=0.5), pair),
    "attention": (attended, lambda n: [normal(n, 2, 4), normal(12, 4), normal(12)]),
}
each_case = pytest.mark.parametrize(("call", "inputs"), CASES.values(), ids=CASES)


def narrow(arrays):
    return [x.astype(np.float32) if x.dtype == np.float64 else x for x in arrays]


@each_case
def test_values_and_gradients_are_pytorchs(call, inputs):
    compare(lambda library, *x: call(library.nn.functional, *x), *inputs(3))


@pytest.mark.slow
@each_case
def test_a_trace_serves_other_sizes(call, inputs):
    def step(x, *others):
        y = call(F, x.requires_grad_(), *others)
        return y.detach(), wg.autograd.grad(y.square().sum(), x)[0]

    traced = wg.function(step)
    for n in (2, 3, 4, 5):
        results = (run(*map(wg.tensor, narrow(inputs(n)))) for run in (traced, step))
        for found, wanted in zip(*results, strict=True):
            np.testing.assert_allclose(found.cpu().numpy(), wanted.cpu().numpy(), 1e-3, 1e-4)


@pytest.mark.slow
@each_case
def test_onnx_runtime_gives_the_same(call, inputs, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    first, second = narrow(inputs(3)), narrow(inputs(5))
    if inputs is speech:  # the file holds each step of the sweep
        second[0], second[2] = second[0][:9], second[2].clip(0, 9)
    names = [f"x{i}" for i in range(len(first))]
    axes = {
        name: {
            i: f"size{a}" for i, (a, b) in enumerate(zip(x.shape, y.shape, strict=True)) if a != b
        }
        for name, x, y in zip(names, first, second, strict=True)
    }
    path = tmp_path / "model.onnx"
    wg.onnx.export(lambda *x: call(F, *x), tuple(first), path, input_names=names, dynamic_axes=axes)
    session = runtime.InferenceSession(path)
    for arrays in (first, second):
        feeds = {each.name: arrays[names.index(each.name)] for each in session.get_inputs()}
        wanted = call(F, *map(wg.tensor, arrays)).cpu().numpy()
        np.testing.assert_allclose(session.run(None, feeds)[0], wanted, 1e-4, 1e-5)


@pytest.mark.parametrize("joined", [False, True])
def test_ctc_has_pytorchs_gradient_for_any_log_probabilities(joined):
    """The second target is too long for its input, and the last two inputs are empty."""
    targets = np.array([[1, 2, 2], [1, 1, 1], [2, 0, 0], [0, 0, 0], [0, 0, 0], [1, 0, 0]])
    lengths = [6, 4, 1, 3, 0, 0], [3, 3, 1, 0, 0, 1]

    def loss(library, x, y):
        return library.nn.functional.ctc_loss(x, y, *lengths, 0, "none", zero_infinity=True)

    compare(loss, normal(6, 6, 3), targets[targets > 0] if joined else targets)
    plain = F.ctc_loss(wg.zeros(6, 6, 3), wg.tensor(targets), *lengths, reduction="none")
    assert plain.isinf().tolist() == [False, True, False, False, False, True]


def test_ctc_takes_masked_classes():
    x = wg.tensor([[0.0, 0.0, -np.inf]] * 3, requires_grad=True)
    loss = F.ctc_loss(x.log_softmax(1), wg.tensor([1]), 3, 1)
    loss.backward()
    assert loss.item() == pytest.approx(-np.log(6 / 8))
    assert x.grad.isfinite().all()


@pytest.mark.slow
def test_ctc_stays_accurate_over_a_long_input():
    x, targets = normal(500, 2, 30), np.arange(200).reshape(2, 100) * 7 % 29 + 1
    gradients = []
    for library, dtype in ((wg, wg.float32), (torch, torch.float64)):
        logits = library.tensor(x, dtype=dtype, requires_grad=True)
        arguments = logits.log_softmax(2), library.tensor(targets), (500, 400), (100, 60)
        library.nn.functional.ctc_loss(*arguments, reduction="sum").backward()
        gradients.append(logits.grad.cpu().numpy())
    np.testing.assert_allclose(*gradients, atol=3e-3)


def test_alpha_dropout_keeps_the_mean_and_the_variance():
    wg.manual_seed(0)
    y = F.alpha_dropout(wg.randn(100_000), 0.3, training=True)
    assert (y.mean().item(), y.var().item()) == pytest.approx((0, 1), abs=0.02)
    assert np.unique(y.cpu().numpy(), return_counts=True)[1].max() == pytest.approx(
        30_000, rel=0.03
    )


def test_gumbel_softmax_draws_by_the_probabilities():
    wg.manual_seed(0)
    logits = wg.tensor([0.2, 0.8, 0.0]).log().repeat(20_000, 1).requires_grad_()
    draws = F.gumbel_softmax(logits, hard=True)
    assert set(draws.flatten().tolist()) == {0, 1}
    assert draws.mean(0).tolist() == pytest.approx([0.2, 0.8, 0], abs=0.02)
    draws[:, 0].sum().backward()
    assert logits.grad[:, 0].min() >= 0 > logits.grad[:, 1].mean()


def test_rrelu_draws_its_slopes_from_the_range():
    slopes = -F.rrelu(-wg.ones(1000), 0.2, 0.4, training=True)
    assert 0.2 <= slopes.min() < 0.21 < 0.39 < slopes.max() <= 0.4


def test_in_place_forms_write_to_their_input():
    x = wg.tensor([-2.0, 3.0])
    assert F.threshold_(F.leaky_relu_(x, 0.5), 2, value=7) is x
    assert x.tolist() == [7, 3]


def test_the_older_switches_choose_the_reduction():
    x, y = wg.tensor([1.0, 3.0]), wg.zeros(2)
    assert F.mse_loss(x, y, size_average=False).item() == 10
    assert wg.nn.L1Loss(reduce=False)(x, y).tolist() == [1, 3]


def ones(*shape):
    return wg.ones(*shape, dtype=wg.long)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: F.glu(x, 1), "even size"),
        (lambda x: F.unfold(x, 6), "does not fit"),
        (lambda x: F.fold(x[0], 9, 2), "does not hold 64 blocks"),
        (lambda x: F.grid_sample(x, x), r"need a grid \(N, H', W', 2\)"),
        (lambda x: F.grid_sample(x, x[..., :2], "cubic"), "the mode must be"),
        (lambda x: F.affine_grid(x[0], x.shape), r"needs maps \(N, 2, 3\)"),
        (lambda x: F.channel_shuffle(x, 2), "multiple of groups=2"),
        (lambda x: F.max_unpool2d(x, ones(x.shape) * 80, 2), "as output_size"),
        (lambda x: F.max_unpool2d(x, ones(x.shape), 2, output_size=(8, 12)), "within a stride"),
        (lambda x: F.embedding_bag(ones(3), x[0, 0]), "a vector of offsets"),
        (lambda x: F.embedding_bag(ones(3), x[0, 0], wg.tensor([0, 2, 1])), "start at 0 and rise"),
        (lambda x: F.ctc_loss(x[0], ones(4, 2), [4] * 4, [2] * 4), "cannot exceed the 3 steps"),
        (lambda x: F.ctc_loss(x[0], ones(4, 2), [3] * 4, [3] * 4), "cannot exceed the 2 columns"),
        (lambda x: F.ctc_loss(x[0], ones(4, 2) * 5, [3] * 4, [2] * 4), "among the targets"),
        (lambda x: F.ctc_loss(x[0], ones(4, 2), [3], [2]), "needs 4 input_lengths"),
        (lambda x: F.gaussian_nll_loss(x, x, x - 1), "must not be negative"),
        (lambda x: F.multi_margin_loss(x[0, 0], ones(4) * 5), "number the classes from 0"),
        (lambda x: F.mse_loss(x, x, "sum"), "by name"),
    ],
)
def test_bad_input_is_refused(call, message, device):
    if device == "cuda":  # a GPU reports a bad index later, in the words of the op that met it
        message += "|out of range .*an earlier op on the GPU"
    with pytest.raises(wg.WingradError, match=message):
        call(wg.zeros(2, 3, 4, 5))
        if device == "cuda":
            wg.cuda.synchronize()
