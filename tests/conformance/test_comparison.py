"""The comparison notices each kind of wrong answer."""

import pytest

import wingrad as wg

torch = pytest.importorskip("torch")

from conformance.comparison import (  # noqa: E402
    DisagreementError,
    compare_forms,
    compare_gradients,
    compare_values,
    cotangents_for,
    gradients,
)
from conformance.conversion import to_wingrad  # noqa: E402


def compare(function):
    theirs = torch.tensor([[1.0, 3.0], [4.0, 2.0]], requires_grad=True)
    ours = to_wingrad(theirs)
    expected, result = theirs.max(0), function(ours)
    compare_forms(result, expected)
    compare_values(result, expected)
    cotangents = cotangents_for(expected)
    compare_gradients(gradients(result, ours, cotangents), gradients(expected, theirs, cotangents))


def spoilt(change):
    return lambda x: x.max(0)._replace(values=change(x.max(0).values))


def test_the_right_answer_agrees():
    compare(spoilt(wg.clone))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tuple(x.max(0)), "lacks the field values"),
        (spoilt(lambda y: y.double()), "float64"),
        (spoilt(lambda y: y[None]), r"\(1, 2\)"),
        (spoilt(lambda y: y * 1.001), r"result\[0\] differs"),
        (spoilt(lambda y: y * wg.nan), r"result\[0\] differs"),
        (spoilt(lambda y: y.detach()), r"gradient\[0\] differs"),
    ],
)
def test_a_wrong_one_does_not(function, message):
    with pytest.raises(DisagreementError, match=message):
        compare(function)
