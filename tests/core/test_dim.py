"""Symbolic sizes behave as the integers that they stand for."""

import operator
import random

import pytest

import wingrad as wg
from wingrad.core.dim import deferred, differ, named_dim, substitute
from wingrad.core.spec import broadcast_shapes

OPERATORS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
N, H = named_dim("n"), named_dim("h")


def random_expression(rng, sizes, depth):
    """An expression over Dims, and its value at `sizes`."""
    if depth == 0 or rng.random() < 0.2:
        atom = rng.choice([*sizes, rng.randint(-4, 6)])
        return (named_dim(atom), sizes[atom]) if atom in sizes else (atom, atom)
    (a, a_value), (b, b_value) = (random_expression(rng, sizes, depth - 1) for _ in range(2))
    function = rng.choice(OPERATORS if b_value else OPERATORS[:3])
    return function(a, b), function(a_value, b_value)


def test_random_expressions_evaluate_like_integers():
    rng = random.Random(0)
    for _ in range(2000):
        sizes = {name: rng.randint(0, 12) for name in "nhw"}
        expression, value = random_expression(rng, sizes, 3)
        assert substitute(expression, sizes) == value, (expression, sizes)


def test_equal_polynomials_have_one_form():
    assert (2 * N + 2) // 2 == N + 1
    assert (N + 1) * (N - 1) - N * N == -1
    assert N * H * 6 // (H * 3) == 2 * N
    assert len({N * H + 1, 1 + H * N}) == 1


def test_sizes_differ_only_when_they_must():
    assert differ(N, N + 1)
    assert not any((differ(N, N), differ(N, H), differ(N, 3)))


def test_broadcasting_is_settled_when_the_sizes_are():
    assert broadcast_shapes((N, 1, H), (N, 4)) == (N, N, 4)
    shape = broadcast_shapes((N,), (H,))
    assert substitute(shape, {"n": 1, "h": 5}) == (5,)
    with pytest.raises(wg.ShapeError):
        substitute(shape, {"n": 2, "h": 5})


@pytest.mark.parametrize("use", [bool, range, float, lambda size: size < 1])
def test_python_cannot_branch_on_a_size(use):
    with pytest.raises(wg.GraphError, match="not known"):
        use(deferred(max, N, 2))
