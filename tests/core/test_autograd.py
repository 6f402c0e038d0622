"""The backward pass, hooks, user-defined functions and `wg.grad`."""

import gc
import math
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import wingrad as wg
from wingrad.autograd import Function, grad


def leaf(*values):
    return wg.tensor(values, dtype=wg.float64, requires_grad=True)


def test_a_deep_graph_is_differentiated_and_freed_without_recursion():
    x = leaf(1.0)
    y, one = x, wg.ones(1, dtype=wg.float64)
    for _ in range(100_000):
        y = y + one
    y.backward()
    assert x.grad.tolist() == [1]
    reference = weakref.ref(x)
    del x, y
    assert reference() is None


def test_a_shared_subgraph_is_visited_once():
    x = y = leaf(1.0)
    for _ in range(50):
        y = y + y
    y.backward()
    assert x.grad.item() == 2.0**50


def test_gradients_accumulate_in_tensors_of_their_own():
    a, b = leaf(1, 2), leaf(3, 4)
    (a + b).sum().backward()
    a.grad.mul_(5)
    (a + b).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([6, 6], [2, 2])


def test_a_second_pass_needs_retain_graph():
    x = leaf(3.0)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 12
    with pytest.raises(wg.AutogradError, match="retain_graph"):
        y.backward()


def test_the_tape_keeps_only_what_gradients_read_and_frees_it():
    x = leaf(1, 2)
    scaled, squared = x + 1, x + 2
    unneeded, needed = weakref.ref(scaled._data), weakref.ref(squared._data)
    loss = (scaled * 3 + squared * squared).sum()
    del scaled, squared
    assert unneeded() is None
    assert needed() is not None
    loss.backward()
    assert needed() is None


def test_a_weight_used_transposed_gets_its_gradient_in_its_own_order():
    weight = wg.ones(5, 4, requires_grad=True)
    (wg.ones(2, 3, 4) @ weight.T).sum().backward()
    assert weight.grad.numpy().flags.c_contiguous


def test_grad_reaches_inner_tensors_and_leaves_dot_grad_alone():
    x, unused = leaf(2.0), leaf(0.0)
    h = x * x
    assert [g.item() for g in grad(h * h, [h, x], retain_graph=True)] == [8, 32]
    assert grad(h * 3, h)[0].item() == 3
    assert x.grad is None
    assert grad(x * 2, [unused], allow_unused=True) == (None,)
    with pytest.raises(wg.AutogradError, match="allow_unused"):
        grad(x * 2, [unused])


def test_create_graph_makes_dot_grad_differentiable():
    x = leaf(2.0)
    (x**3).backward(create_graph=True)
    assert (x.grad.item(), grad(x.grad, x)[0].item()) == (12, 12)


def test_misuse_of_backward_is_explained():
    with pytest.raises(wg.AutogradError, match="not a scalar"):
        leaf(1, 2).exp().backward()
    with pytest.raises(wg.ShapeError, match="shape"):
        leaf(1, 2).exp().backward(wg.ones(3))
    with pytest.raises(wg.AutogradError, match="does not require"):
        leaf(1).detach().backward()


def test_switches_nest_decorate_and_survive_errors():
    x = leaf(1.0)
    with wg.no_grad():
        assert not (x * 2).requires_grad
        with wg.enable_grad():
            assert (x * 2).requires_grad
    assert not wg.no_grad()(lambda: x * 2)().requires_grad
    with pytest.raises(KeyError), wg.set_grad_enabled(False):
        raise KeyError
    assert wg.is_grad_enabled()


def test_hooks_see_whole_gradients_and_may_replace_them():
    x, seen = leaf(1.0), []
    h = x * 2
    h.register_hook(lambda gradient: seen.append(gradient.item()))
    h.register_hook(lambda gradient: gradient * 10)
    h.retain_grad()
    x.register_hook(lambda gradient: gradient + 1)
    x.register_hook(lambda gradient: gradient * 0).remove()
    (h + h * 2).backward()
    assert (seen, h.grad.item(), x.grad.item()) == ([3], 30, 61)


def test_threads_have_their_own_switch_and_share_a_leaf():
    x = wg.ones(50_000, requires_grad=True)

    def work(_):
        for _ in range(25):
            (x * 2).sum().backward()

    with wg.no_grad(), ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert (x.grad == 200).all()


class ScaledExp(Function):
    """`exp(scale * x)`, from its saved output."""

    @staticmethod
    def forward(ctx, x, scale):
        y = (x * scale).exp()
        ctx.scale = scale
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0] * ctx.scale, None


class Mixed(Function):
    """Several outputs, of which one is constant and one is no tensor."""

    @staticmethod
    def forward(ctx, a, b):
        rounded = a.round()
        ctx.mark_non_differentiable(rounded)
        ctx.save_for_backward(a, None, b)
        return a * b, "label", rounded, a * a

    @staticmethod
    def backward(ctx, of_product, of_label, of_rounded, of_square):
        a, nothing, b = ctx.saved_tensors
        assert (nothing, of_label, of_rounded.item()) == (None, None, 0)
        return of_product * b + of_square * 2 * a, of_product * a if ctx.needs_input_grad[
            1
        ] else None


def function_with(backward, forward=lambda ctx, x: x):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (Function,), methods)


def test_a_function_has_second_derivatives_through_saved_outputs():
    second = wg.grad(wg.grad(lambda x: ScaledExp.apply(x, 3)))
    assert second(0.5).item() == pytest.approx(9 * math.exp(1.5))


def test_a_function_has_second_derivatives_through_saved_inputs():
    a, b = leaf(3.0), leaf(5.0)
    product, label, rounded, square = Mixed.apply(a, b)
    assert (label, rounded.requires_grad) == ("label", False)
    (slope,) = grad(product + square, a, create_graph=True)
    assert [g.item() for g in (slope, *grad(slope, [a, b]))] == [11, 2, 1]


def test_unused_outputs_of_a_function_get_zeros():
    a = leaf(3.0)
    Mixed.apply(a, leaf(5.0).detach())[3].backward()
    assert a.grad.item() == 6


def test_a_function_saves_values_and_frees_them_without_a_cycle():
    x = leaf(0.0)
    gc.disable()
    try:
        y = ScaledExp.apply(x, 2)
        saved = weakref.ref(y._data)
        y += 1
        y.backward()
        assert (x.grad.item(), saved()) == (2, None)
    finally:
        gc.enable()


def test_a_function_may_return_its_input_and_write_to_its_gradient():
    x = leaf(1.0)
    y = function_with(lambda ctx, gradient: gradient.neg_()).apply(x)
    (y + x * 3).backward()
    assert (x.is_leaf, x.grad.item()) == (True, 2)


def test_setup_context_is_called():
    custom = function_with(lambda ctx, gradient: gradient * ctx.value, lambda x: x * 1)
    custom.setup_context = staticmethod(lambda ctx, inputs, output: setattr(ctx, "value", 7))
    assert wg.grad(custom.apply)(1.0).item() == 7


@pytest.mark.parametrize(
    ("backward", "match"),
    [
        (lambda ctx, g: (g, g), "each of the 1 arguments"),
        (lambda ctx, g: g.numpy(), "must return tensors"),
        (lambda ctx, g: wg.ones(3), r"Custom.backward returned a float32\(3,\)"),
    ],
)
def test_a_wrong_backward_is_explained(backward, match):
    with pytest.raises(wg.WingradError, match=match):
        function_with(backward).apply(leaf(1, 2)).sum().backward()


def test_grad_nests_and_returns_plain_tensors():
    third = wg.grad(wg.grad(wg.grad(wg.sin)))(1.0)
    assert third.numpy() == pytest.approx(-math.cos(1))
    assert wg.grad(wg.grad(wg.grad(lambda x: x * 2)))(1.0).item() == 0


def test_nested_grads_do_not_confuse_their_variables():
    assert wg.grad(lambda x: x * wg.grad(lambda y: x + y)(x))(1.0).item() == 1
    assert wg.grad(lambda x: wg.grad(lambda y: x * y * y)(3.0))(2.0).item() == 6


def test_grad_follows_argnums_and_structure():
    def function(scale, weights, unused):
        return (weights["a"][0] * weights["b"] * scale).sum()

    weights = {"a": [wg.tensor([1.0, 2])], "b": wg.tensor(3.0)}
    with wg.no_grad():
        found, of_unused = wg.grad(function, (1, -1))(2, weights, 1.0)
    assert (found["a"][0].tolist(), found["b"].item(), of_unused.item()) == ([6, 6], 6, 0)
    assert not weights["b"].requires_grad


def test_backward_flows_through_grad():
    w = leaf(2.0)
    wg.grad(lambda x: (w * x * x).sum())(wg.tensor(3.0)).backward()
    assert w.grad.item() == 6


def test_misuse_of_grad_is_explained():
    with pytest.raises(wg.AutogradError, match="scalar"):
        wg.grad(wg.exp)(wg.ones(2))
    with pytest.raises(wg.ArgumentError, match="argnums"):
        wg.grad(wg.exp, 1)(1.0)
    with pytest.raises(wg.DTypeError, match="floating"):
        wg.grad(wg.exp)(1)


def test_retain_grad_keeps_what_the_hooks_leave():
    y = wg.ones(1, requires_grad=True) * 1
    y.retain_grad()
    y.register_hook(lambda gradient: gradient * 2)
    y.sum().backward()
    assert y.grad.item() == 2


def test_backward_fills_only_the_given_inputs():
    a, b = wg.tensor(2.0, requires_grad=True), wg.tensor(3.0, requires_grad=True)
    product = a * b
    (product * product).backward(inputs=[a, product])
    assert (a.grad.item(), b.grad, product.grad.item()) == (36, None, 12)
