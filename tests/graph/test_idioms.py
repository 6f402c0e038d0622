"""Layer norm and GELU are recognised where they are spelt out, and their look-alikes are not."""

import pytest
from graph.programs import kinds, normal, optimized

X, WEIGHT, BIAS = normal(3, 8, 8), normal(8), normal(8, seed=1)


def spelt_out_norm(x, axis=-1, weight=WEIGHT, power=2):
    centred = x - x.mean(axis, keepdim=True)
    deviation = ((centred**power).mean(axis, keepdim=True) + 1e-3).sqrt()
    return BIAS + centred / deviation * weight


def test_layer_norm():
    assert kinds(optimized(spelt_out_norm, X)) == {"layer_norm": 1}


@pytest.mark.parametrize("change", [{"axis": 1}, {"weight": WEIGHT[:, None]}, {"power": 4}])
def test_other_norms_are_left(change):
    assert "layer_norm" not in kinds(optimized(lambda x: spelt_out_norm(x, **change), X))


@pytest.mark.parametrize(
    ("function", "is_gelu"),
    [
        (lambda x: x * ((x / 2**0.5).erf() + 1) * 0.5, True),
        (lambda x: 0.5 * x * (1 + (x / 2**0.5).erf()), True),
        (lambda x: x * (0.5 * (1 + (x / 2**0.5).erf())), True),
        (lambda x: x * ((x / 1.41).erf() + 1) * 0.5, False),
        (lambda x: x.sin() * ((x / 2**0.5).erf() + 1) * 0.5, False),
    ],
)
def test_gelu(function, is_gelu):
    assert (kinds(optimized(function, X)) == {"gelu": 1}) == is_gelu
