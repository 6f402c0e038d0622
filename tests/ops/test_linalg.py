"""Linear algebra where PyTorch's samples do not look: hard matrices, traces and bad input."""

import numpy as np
import pytest
import torch

import wingrad as wg
from wingrad import linalg

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(("dtype", "offset"), [("f4", 1e3), ("f8", 1e9)])
def test_cdist_is_accurate_for_near_points(dtype, offset):
    points = (offset + RNG.standard_normal((40, 8))).astype(dtype)
    exact = np.linalg.norm(points[:, None].astype("f8") - points, axis=-1)
    x = wg.tensor(points, requires_grad=True)
    distances = wg.cdist(x, x)
    distances.sum().backward()
    np.testing.assert_allclose(distances.detach(), exact, 1e-6)  # and 0 on the diagonal
    directions = (points[:, None].astype("f8") - points) / (exact + np.eye(40))[..., None]
    np.testing.assert_allclose(x.grad, 2 * directions.sum(1), 1e-4, 1e-4)


def test_cdist_keeps_no_differences():
    x = wg.randn(100, 400, requires_grad=True)
    program = wg.function(wg.grad(lambda x: wg.cdist(x, x).sum())).graph(x, optimize=False)
    assert max(np.prod(node.output.spec.shape) for node in program.nodes) == 100 * 400


def gradient_of(function, matrix):
    x = wg.tensor(matrix, dtype=wg.float64, requires_grad=True)
    return wg.autograd.grad(function(x).sum(), x)[0].numpy()


def test_gradients_are_finite_at_degenerate_matrices():
    np.testing.assert_allclose(gradient_of(linalg.det, [[1, 2], [2, 4]]), [[4, -2], [-2, 1]])
    np.testing.assert_allclose(gradient_of(linalg.pinv, np.eye(3)), -np.ones((3, 3)))
    for values in (linalg.svdvals, linalg.eigvalsh, lambda x: linalg.svd(x).S):
        np.testing.assert_allclose(gradient_of(values, np.eye(3)), np.eye(3))


def test_the_ex_forms_say_which_matrices_failed(device):
    batch = wg.tensor([[[4.0, 0], [0, 1]], [[1, 1], [1, 1]], [[0, 0], [0, 1]]])
    for function, first in ((linalg.inv_ex, 0.25), (linalg.cholesky_ex, 2)):
        result, info = function(batch)
        assert info.tolist() == [0, 2, 1] and result[0, 0, 0] == first and result[1:].isnan().all()
    assert linalg.cond(batch, 1).tolist() == [4, wg.inf, wg.inf]


def test_matrix_exp_scales_each_matrix_of_a_batch():
    angles = np.array([1e-9, 1, 300])
    found = linalg.matrix_exp(wg.tensor(angles[:, None, None] * [[0, -1], [1, 0]]))
    np.testing.assert_allclose(found[:, :, 0], np.stack([np.cos(angles), np.sin(angles)], 1), 1e-11)


def gaussian_process(m, x):
    kernel = m.exp(-(m.cdist(x, x) ** 2)) + m.eye(x.shape[0])
    factor = m.linalg.cholesky(kernel)
    fit = m.addmm(x.mT @ x, x.mT, m.cholesky_solve(x, factor), alpha=0.5)
    return m.linalg.matrix_norm(fit, "nuc") + m.logdet(kernel) + m.linalg.lstsq(x, kernel)[0].sum()


def test_a_trace_serves_other_sizes(device):
    traced = wg.function(lambda x: gaussian_process(wg, x))
    for count in (4, 5, 7, 30):
        points, found = RNG.standard_normal((count, 3)), []
        for m, function in ((wg, traced), (torch, lambda x: gaussian_process(torch, x))):
            x = m.tensor(points, requires_grad=True)
            (loss := function(x)).backward()
            found.append([loss.item(), *x.grad.flatten().tolist()])
        np.testing.assert_allclose(*found, 1e-6, 1e-8)


def test_an_addend_without_weight_may_hold_nan():
    a = wg.ones(2, 2, 2)
    assert wg.baddbmm(wg.full((1,), wg.nan), a, a, beta=0, alpha=0.5).equal(a)


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda a: wg.addmm(wg.ones(5, 2, 2), a, a.T), "does not stretch"),
        (lambda a: wg.addmm(a.long()[:, :2], a.long(), a.long().T, beta=0.5), "cannot scale"),
        (lambda a: wg.tensordot(a, a, 1), "sizes must be equal"),
        (lambda a: wg.cdist(a, a.T), "equally long"),
        (lambda a: linalg.cross(a, a, dim=0), "size 3"),
        (lambda a: linalg.norm(a[None], 2), "one dimension or two"),
        (lambda a: linalg.matrix_norm(a, 3), "ord must be"),
        (lambda a: linalg.multi_dot([a, a]), "as many columns"),
        (lambda a: linalg.inv(a.long()), "floating-point"),
        (lambda a: linalg.qr(a.T.requires_grad_(), "complete").Q.sum().backward(), "no gradient"),
    ],
)
def test_bad_input_is_refused(call, match):
    with pytest.raises(wg.WingradError, match=match):
        call(wg.ones(2, 3))
