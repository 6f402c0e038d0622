"""LBFGS takes PyTorch's steps, and resumes exactly."""

import pytest
import torch
from nn.twins import assert_same

import wingrad as wg


def descent(library, trace=lambda closure: closure, **options):
    """On Rosenbrock's valley, which has a minimum of 0 and a local one of 3.70."""
    parts = [library.tensor(x, dtype=library.float64) for x in ([-1.2, 1.0], [[0.5], [-0.3]])]
    optimizer = library.optim.LBFGS([part.requires_grad_() for part in parts], **options)

    @trace
    def closure():
        optimizer.zero_grad()
        x = library.cat([part.flatten() for part in parts])
        loss = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
        loss.backward()
        return loss.detach()

    return parts, optimizer, closure


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.3, "max_iter": 4, "history_size": 3},
        {"max_iter": 6, "max_eval": 40, "line_search_fn": "strong_wolfe"},
        {"lr": 1e-3, "max_iter": 3, "max_eval": 40, "line_search_fn": "strong_wolfe"},
        {"lr": 50, "max_iter": 3, "max_eval": 40, "line_search_fn": "strong_wolfe"},
    ],
)
def test_steps_match_pytorch(options):
    (ours, optimizer, closure), (theirs, peer, other) = (descent(x, **options) for x in (wg, torch))
    for _ in range(4):
        assert optimizer.step(closure).item() == pytest.approx(peer.step(other).item())
    assert_same(ours[0], theirs[0], 1e-6)
    assert optimizer.state[ours[0]]["func_evals"] == peer.state[theirs[0]]["func_evals"]


def test_a_traced_closure_reaches_a_minimum():
    parts, optimizer, closure = descent(wg, wg.function, max_iter=99, line_search_fn="strong_wolfe")
    optimizer.step(closure)
    assert closure() < 3.71 and max(part.grad.abs().max() for part in parts) < 1e-3


def test_a_search_steps_back_from_where_the_loss_is_not_a_number():
    x = wg.tensor([3.0], requires_grad=True)
    optimizer = wg.optim.LBFGS([x], lr=20, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := (x - x.log()).sum()).backward()
        return loss

    optimizer.step(closure)
    assert x.item() == pytest.approx(1, abs=0.01)


def test_a_resumed_run_repeats_exactly(tmp_path):
    options = {"max_iter": 4, "line_search_fn": "strong_wolfe"}
    (parts, first, closure), (resumed, second, other) = (descent(wg, **options) for _ in range(2))
    first.step(closure)
    wg.save(first.state_dict(), tmp_path / "state")
    second.load_state_dict(wg.load(tmp_path / "state"))
    wg.nn.utils.vector_to_parameters(wg.nn.utils.parameters_to_vector(parts), resumed)
    first.step(closure), second.step(other)
    assert [x.tolist() for x in resumed] == [x.tolist() for x in parts]
