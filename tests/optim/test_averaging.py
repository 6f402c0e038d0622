"""Weight averaging against PyTorch's."""

import numpy as np
import pytest
import torch
from nn.twins import assert_same_state, copy_state, normal

import wingrad as wg
from wingrad.optim import swa_utils

OPTIONS = {
    "even": lambda swa: {},
    "fading": lambda swa: {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.7)},
    "own": lambda swa: {"avg_fn": lambda old, new, n: (old * n + new) / n, "use_buffers": True},
}


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("kind", OPTIONS)
def test_an_average_and_its_statistics_match_pytorch(kind, is_traced):
    models = {
        x: x.nn.Sequential(x.nn.Linear(3, 2), x.nn.BatchNorm1d(2)).double() for x in (wg, torch)
    }
    copy_state(models[torch], models[wg])
    averages, batches = {}, [normal(4, 3, seed=seed) for seed in range(4)]
    for library, model in models.items():
        swa = library.optim.swa_utils
        averaged = averages[library] = swa.AveragedModel(model, **OPTIONS[kind](swa))
        update = averaged.update_parameters
        update = wg.function(update) if is_traced and library is wg else update
        optimizer = library.optim.SGD(model.parameters(), lr=0.1)
        for batch in batches:
            model(library.tensor(batch)).exp().sum().backward()
            optimizer.step()
            update(model)
    assert_same_state(*averages.values())
    for library, averaged in averages.items():
        library.optim.swa_utils.update_bn(
            [(library.tensor(x), 0) for x in batches], averaged.eval()
        )
        assert not averaged.module[1].training and averaged.module[1].momentum == 0.1
    assert_same_state(*averages.values())


@pytest.mark.parametrize(("epochs", "strategy"), [(4, "cos"), (3, "linear"), (0, "cos")])
def test_the_rate_anneals_as_in_pytorch(epochs, strategy):
    def rates(library):
        optimizer = library.optim.SGD([library.zeros(1, requires_grad=True)], lr=1.0)
        scheduler = library.optim.swa_utils.SWALR(optimizer, 0.2, epochs, strategy)
        for _ in range(6):
            yield scheduler.get_last_lr()
            optimizer.step(), scheduler.step()

    np.testing.assert_allclose([*rates(wg)], [*rates(torch)])


def test_another_model_is_refused():
    with pytest.raises(wg.ShapeError, match="other weights"):
        swa_utils.AveragedModel(wg.nn.Linear(2, 2)).update_parameters(wg.nn.Linear(2, 1))
