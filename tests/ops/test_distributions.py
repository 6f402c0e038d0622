"""Formulas and gradients against PyTorch's, and draws against the distributions themselves."""

import numpy as np
import pytest
import torch

import wingrad as wg
from wingrad import distributions as D


def covariance(m, b):
    return b[..., None] * b[..., None, :] + m.eye(3, dtype=b.dtype)


# `a` and `b` are positive, and `b` broadcasts to the shape of `a`.
MAKERS = {
    "normal": lambda m, a, b: m.distributions.normal.Normal(a, b),
    "uniform": lambda m, a, b: m.distributions.Uniform(-a, b),
    "gumbel": lambda m, a, b: m.distributions.Gumbel(a, b),
    "gamma": lambda m, a, b: m.distributions.Gamma(a, b),
    "beta": lambda m, a, b: m.distributions.Beta(a, b),
    "dirichlet": lambda m, a, b: m.distributions.Dirichlet(a * b),
    "bernoulli": lambda m, a, b: m.distributions.Bernoulli(a / (a + b)),
    "bernoulli_logits": lambda m, a, b: m.distributions.Bernoulli(logits=a - b),
    "categorical": lambda m, a, b: m.distributions.Categorical(a * b),
    "categorical_logits": lambda m, a, b: m.distributions.Categorical(logits=a - b),
    "independent": lambda m, a, b: m.distributions.Independent(m.distributions.Normal(a, b), 1),
    "covariance": lambda m, a, b: m.distributions.MultivariateNormal(a, covariance(m, b)),
    "precision": lambda m, a, b: m.distributions.MultivariateNormal(a, None, covariance(m, b)),
}
A, B = np.array([[0.3, 1.0, 4.0], [2.5, 0.7, 1.5]]), np.array([0.5, 2.0, 1.2])
each_kind = pytest.mark.parametrize("kind", MAKERS)


def parameters(m):
    return [m.tensor(x, requires_grad=True) for x in (A, B)]


def assert_close(ours, theirs, tolerance=1e-7):
    ours, theirs = ours.detach().numpy(), theirs.detach().numpy()
    np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)


@each_kind
def test_formulas_and_their_gradients_match_pytorch(kind):
    wg.manual_seed(0)
    draws = MAKERS[kind](wg, *parameters(wg)).sample((4,)).numpy()

    def results(m):
        a, b = parameters(m)
        p, x = MAKERS[kind](m, a, b), m.tensor(draws)
        assert p.sample((4,)).shape == x.shape and p.sample().dtype == x.dtype
        found = [p.log_prob(x), p.entropy(), p.expand((4, *p.batch_shape)).log_prob(x[0])]
        if "categorical" not in kind:
            found += [p.mean, p.variance, p.stddev]
        if kind in ("normal", "uniform", "gumbel"):
            found += [p.cdf(x), p.icdf(m.tensor(A / 5))]
        if kind != "gumbel":
            found.append(m.distributions.kl_divergence(p, MAKERS[kind](m, a + 1, b * 1.5)))
        return *found, *m.autograd.grad(sum(each.sin().sum() for each in found), (a, b))

    for ours, theirs in zip(results(wg), results(torch), strict=True):
        assert_close(ours, theirs)


@each_kind
def test_draws_and_their_gradients_have_the_right_averages(kind):
    wg.manual_seed(0)
    a, b = parameters(wg)
    p, count = MAKERS[kind](wg, a, b), 10_000
    x = p.rsample((count,)) if p.has_rsample else p.sample((count,))
    if "categorical" in kind:
        assert_close((x[..., None] == wg.arange(3)).double().mean(0), p.probs, 0.02)
        return
    assert ((x.mean(0) - p.mean).abs() < 4 * p.stddev / count**0.5).all()
    assert ((x.std(0) / p.stddev - 1).abs() < 0.1).all()
    assert_close(-p.log_prob(x).mean(0), p.entropy(), 0.1)
    if p.has_rsample:
        found, wanted = (
            wg.autograd.grad(mean[0].flatten()[1], a, retain_graph=True)[0]
            for mean in (x.mean(0), p.mean)
        )
        assert_close(found, wanted, 0.02)


def test_the_gradient_of_a_gamma_draw_keeps_its_quantile():
    from wingrad.distributions.gamma import _slope

    a = torch.tensor([1.0, 1.5, 4, 12], dtype=torch.float64)[:, None]
    x = a * torch.tensor([0.05, 0.5, 0.9, 1, 2])
    change = (torch.igamma(a + 1e-6, x) - torch.igamma(a - 1e-6, x)) / 2e-6
    wanted = -change / torch.distributions.Gamma(a, 1.0).log_prob(x).exp() / x
    assert_close(
        _slope(wg.tensor(a.expand_as(x).numpy()), wg.tensor(x.log().numpy())), wanted, 1e-5
    )


def test_a_tiny_concentration_gives_finite_draws_near_both_ends():
    wg.manual_seed(0)
    p = D.Beta(1e-3, 1e-3)
    x = p.sample((4000,))
    assert x.dtype is wg.float32 and p.log_prob(x).isfinite().all()
    assert abs(x.mean().item() - 0.5) < 0.03 and x.std().item() > 0.49


def test_a_masked_class_is_never_drawn_and_spoils_no_gradient():
    scores = wg.tensor([0.0, 1, 2, 3], requires_grad=True)
    p = D.Categorical(logits=scores.masked_fill(wg.tensor([True, False, False, True]), -wg.inf))
    assert p.sample((500,)).unique().tolist() == [1, 2]
    (p.entropy() + D.kl_divergence(p, p) + p.log_prob(wg.tensor(1))).backward()
    assert scores.grad.isfinite().all()
    assert D.kl_divergence(D.Categorical(wg.ones(4)), p).item() == wg.inf


@each_kind
def test_a_trace_draws_anew_as_eager_mode_does(kind):
    def step(a, b):
        p = MAKERS[kind](wg, a, b)
        return p.log_prob(p.rsample() if p.has_rsample else p.sample())

    def run(function):
        wg.manual_seed(0)
        return wg.cat([function(wg.tensor(a), wg.tensor(B)) for a in (A, A, A.repeat(2, 0))])

    assert_close(run(wg.function(step)), run(step))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: D.Normal(0, -1), "scale must be positive"),
        (lambda: D.Normal(wg.nan, 1), "loc must be free of NaN"),
        (lambda: D.Uniform(1, 0), "must be positive"),
        (lambda: D.Bernoulli(), "either probs or logits"),
        (lambda: D.Bernoulli(0.5).log_prob(wg.tensor(0.5)), "0 or 1"),
        (lambda: D.Categorical(wg.zeros(2)), "probs must be"),
        (lambda: D.Categorical(wg.ones(2)).log_prob(wg.tensor(2)), "from 0 to 1"),
        (lambda: D.Dirichlet(wg.ones(2)).log_prob(wg.ones(1)), "event_shape"),
        (lambda: D.MultivariateNormal(wg.ones(2), scale_tril=wg.ones(2, 2)), "triangular"),
        (lambda: D.Independent(D.Normal(0, 1), 1), "cannot take 1"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_checks_can_be_turned_off():
    assert D.Uniform(0, 1, validate_args=False).log_prob(wg.tensor(2.0)).item() == -wg.inf


def test_a_pair_without_a_rule_says_what_to_do():
    with pytest.raises(NotImplementedError, match="register_kl"):
        D.kl_divergence(D.Normal(0, 1), D.Gumbel(0, 1))
