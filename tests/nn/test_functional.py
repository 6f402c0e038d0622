"""Losses, attention and the other functions without a layer, against PyTorch's."""

from itertools import product

import numpy as np
import pytest
import torch
from devices import raises_at_once
from nn.twins import compare, normal, to_tensor

import wingrad as wg
import wingrad.nn.functional as F

pytestmark = pytest.mark.usefixtures("device")

REDUCTIONS = ["mean", "sum", "none"]
WEIGHT = np.array([0.5, 2.0, 0.0, 1.0])


def loss(name, **options):
    def call(library, *tensors):
        settings = {key: to_tensor(library, value) for key, value in options.items()}
        return getattr(library.nn, name)(**settings)(*tensors)

    return call


def function(name, **options):
    return lambda library, *tensors: getattr(library.nn.functional, name)(*tensors, **options)


def probabilities(*shape, axis=-1):
    values = np.exp(normal(*shape, seed=2))
    return values / values.sum(axis, keepdims=True)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shape", [(4,), (9, 4), (3, 4, 5), (2, 4, 3, 2), (0, 4)])
def test_class_losses(shape, reduction):
    logits, axis = normal(*shape), min(1, len(shape) - 1)
    classes = np.random.default_rng(0).integers(0, 4, shape[:axis] + shape[axis + 1 :])
    for weight, ignored in product([None, WEIGHT], [-100, 1]):
        options = {"weight": weight, "reduction": reduction}
        compare(loss("NLLLoss", ignore_index=ignored, **options), logits, classes)
        for smoothing in (0.0, 0.3):
            options["label_smoothing"] = smoothing
            compare(loss("CrossEntropyLoss", ignore_index=ignored, **options), logits, classes)
            soft = probabilities(*shape, axis=axis)
            compare(loss("CrossEntropyLoss", **options), logits, soft, differentiable=(0, 1))


def test_options_that_meet_in_a_loss():
    logits = wg.tensor([[1.0, 2, 3], [9, 0, 0]], requires_grad=True)
    value = F.cross_entropy(logits, wg.tensor([2, -100]), label_smoothing=0.2)
    value.backward()
    assert value.item() == pytest.approx(0.607606, abs=1e-6)
    assert value.dtype is wg.float32
    assert logits.grad[1].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("logits", "classes"),
    [
        (normal(2, 3), np.array([-100, -100])),
        (np.array([[-np.inf, 1, 2], [-np.inf, 0, 1]]), np.array([1, -100])),
        (1e4 * normal(2, 3), np.array([0, 2], np.uint8)),
    ],
    ids=["all ignored", "impossible class", "huge logits"],
)
def test_cross_entropy_at_the_extremes(logits, classes):
    compare(function("cross_entropy"), logits, classes)


SPARSE = probabilities(5, 4) * (normal(5, 4, seed=3) > -0.5)
POINTWISE = [
    ("MSELoss", {}, normal(5, 4), SPARSE),
    ("L1Loss", {}, normal(5, 4), SPARSE),
    ("SmoothL1Loss", {"beta": 0.5}, normal(5, 4), SPARSE),
    ("SmoothL1Loss", {"beta": 0.0}, normal(5, 4), SPARSE),
    ("HuberLoss", {"delta": 0.5}, normal(5, 4), SPARSE),
    ("KLDivLoss", {}, normal(5, 4), probabilities(5, 4)),
    ("KLDivLoss", {"log_target": True}, normal(5, 4), np.log(probabilities(5, 4))),
    ("BCELoss", {"weight": WEIGHT}, probabilities(5, 4)[::-1].copy(), SPARSE),
    ("BCEWithLogitsLoss", {}, 100 * normal(5, 4), SPARSE),
    ("BCEWithLogitsLoss", {}, np.zeros((5, 4)), SPARSE),
    ("BCEWithLogitsLoss", {"weight": WEIGHT, "pos_weight": WEIGHT + 1}, normal(5, 4), SPARSE),
]


@pytest.mark.filterwarnings("ignore:reduction. 'mean'")
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(("name", "options", "input", "target"), POINTWISE)
def test_pointwise_losses(name, options, input, target, reduction):
    compare(loss(name, reduction=reduction, **options), input, target, differentiable=(0, 1))


@pytest.mark.parametrize("shape", [(20,), (5, 4), (5, 2, 2)])
def test_batchmean_divergence_with_impossible_classes(shape):
    compare(function("kl_div", reduction="batchmean"), normal(*shape), SPARSE.reshape(shape))


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("name", ["mse_loss", "l1_loss"])
def test_weighted_distances(name, reduction):
    def call(library, x, y, weight):
        return getattr(library.nn.functional, name)(x, y, reduction=reduction, weight=weight)

    compare(call, normal(4), normal(4, seed=1), WEIGHT)


def test_certain_probabilities_give_a_finite_loss_and_gradient():
    p = wg.tensor([0.0, 1.0, 0.0, 1.0], requires_grad=True)
    losses = F.binary_cross_entropy(p, wg.tensor([0.0, 1.0, 1.0, 0.0]), reduction="none")
    losses.sum().backward()
    assert losses.tolist() == [0, 0, 100, 100]
    assert p.grad.isfinite().all()


@pytest.mark.parametrize("name", ["smooth_l1_loss", "huber_loss"])
def test_a_robust_loss_has_a_bounded_gradient_at_an_infinite_error(name):
    compare(function(name), np.array([np.inf, 0.1]), np.zeros(2))


def test_a_broadcast_target_is_warned_of():
    with pytest.warns(UserWarning, match=r"\(3, 1\) against the target \(3,\)"):
        F.mse_loss(wg.zeros(3, 1), wg.zeros(3))


VISIBLE = normal(3, 5, seed=4) > 0
VISIBLE[1] = False  # a query that may see no key


@pytest.mark.parametrize(
    ("mask", "options"),
    [
        (None, {}),
        (None, {"is_causal": True, "scale": 0.3}),
        (VISIBLE, {}),
        (np.where(VISIBLE, normal(3, 5), -np.inf), {}),
        (None, {"enable_gqa": True}),
    ],
)
def test_attention(mask, options):
    heads = 2 if options.get("enable_gqa") else 4
    inputs = normal(2, 4, 3, 6), normal(2, heads, 5, 6, seed=1), normal(2, heads, 5, 7, seed=2)
    call = function("scaled_dot_product_attention", **options)
    compare(call, *inputs, mask, differentiable=(0, 1, 2))


def test_a_fully_masked_row_is_zero_and_its_gradients_finite():
    inputs = [wg.tensor(normal(size, 4), requires_grad=True) for size in (3, 5, 5)]
    output = F.scaled_dot_product_attention(*inputs, wg.tensor(VISIBLE))
    output.sum().backward()
    assert output[1].tolist() == [0] * 4
    assert all(tensor.grad.isfinite().all() for tensor in inputs)


@pytest.mark.parametrize("options", [{}, {"p": 1, "dim": 0}, {"p": 3.0, "dim": -1, "eps": 2.0}])
def test_normalize(options):
    compare(function("normalize", **options), normal(3, 4) * [[1], [0], [1]], tolerance=1e-9)


@pytest.mark.parametrize("other", [(3, 4), (4,), (3, 1)])
def test_cosine_similarity(other):
    compare(
        function("cosine_similarity"), normal(3, 4), normal(*other, seed=1), differentiable=(0, 1)
    )


@pytest.mark.parametrize("wrap", [lambda f: f, wg.function], ids=["eager", "traced"])
def test_attention_learns_a_scale_that_is_a_tensor(wrap):
    x = normal(2, 5, 4).astype(np.float32)
    ours, theirs = wg.tensor(0.7, requires_grad=True), torch.tensor(0.7, requires_grad=True)
    attend = wrap(lambda x, scale: F.scaled_dot_product_attention(x, x, x, scale=scale))
    attend(wg.tensor(x), ours).square().sum().backward()
    x = torch.tensor(x)
    ((x @ x.mT * theirs).softmax(-1) @ x).square().sum().backward()
    assert ours.grad.item() == pytest.approx(theirs.grad.item(), rel=1e-5)


LOGITS, CLASSES = wg.zeros(2, 3), wg.tensor([0, 1])
MISTAKES = [
    (lambda: F.cross_entropy(LOGITS, wg.tensor([0, 3])), "^cross_entropy of .* 3 is out of range"),
    (lambda: F.nll_loss(LOGITS, wg.tensor([0, 255])), "^nll_loss of .* 255 .*ignore_index"),
    (lambda: F.embedding(wg.tensor([2]), LOGITS), "^embedding of .* 2 .*num_embeddings"),
    (lambda: F.linear(LOGITS.double(), LOGITS), r"^linear of float64.*\.to\(wg.float32\)"),
    (lambda: F.mse_loss(LOGITS, LOGITS.T), r"^mse_loss of float32\(2, 3\), float32\(3, 2\)"),
    (lambda: F.dropout(np.ones(2)), "^dropout takes Wingrad tensors"),
    (lambda: wg.nn.Flatten()(np.ones((2, 2))), "^Flatten takes Wingrad tensors"),
    (lambda: F.cross_entropy(LOGITS, wg.tensor([0, -1])), "-1 is out of range"),
    (lambda: F.cross_entropy(LOGITS, CLASSES[:1]), r"must have the shape \(2,\)"),
    (lambda: F.cross_entropy(LOGITS, CLASSES.float()), r"target\.long\(\)"),
    (lambda: F.cross_entropy(LOGITS, CLASSES, wg.ones(1)), "each of the 3 classes"),
    (lambda: F.cross_entropy(LOGITS, CLASSES, label_smoothing=2), "label_smoothing"),
    (lambda: F.cross_entropy(LOGITS, LOGITS, ignore_index=0), "ignore_index"),
    (lambda: F.nll_loss(LOGITS, CLASSES, reduction="avg"), "'avg'"),
    (lambda: F.binary_cross_entropy_with_logits(LOGITS, LOGITS[0]), "one shape"),
    (lambda: F.binary_cross_entropy_with_logits(LOGITS, LOGITS, wg.ones(2, 1, 1)), "broadcast"),
    (lambda: F.scaled_dot_product_attention(LOGITS, LOGITS, LOGITS, CLASSES), "bool"),
    (lambda: F.scaled_dot_product_attention(*[LOGITS] * 3, np.ones(2)), "^attn_mask takes Wingrad"),
    (lambda: F.scaled_dot_product_attention(*[LOGITS] * 4), r"^attn_mask \(2, 3\) .* \(2, 2\)"),
    (lambda: F.scaled_dot_product_attention(*map(wg.ones, (4, 2, 2), (1,) * 3, (3,) * 3)), "_gqa"),
]


@raises_at_once
@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(wg.WingradError, match=message):
        mistake()
