"""`Trainer` as people call it who come from Keras or PyTorch."""

import numpy as np
import pytest
import torch

import wingrad as wg
from wingrad import nn, optim
from wingrad.errors import ArgumentError
from wingrad.train import EarlyStopping

X, Y = wg.tensor([[-2.0, 1.0], [0.3, 0.2], [-0.1, -3.0]]), wg.tensor([1, 0, 0])


def trainer(*layers, loss=None, **options):
    model = nn.Sequential(nn.Linear(2, 2), *layers)
    model[0].load_state_dict({"weight": wg.eye(2), "bias": wg.zeros(2)})
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    return wg.Trainer(model, optimizer, loss or nn.CrossEntropyLoss(), **options)


@pytest.mark.parametrize(
    ("layers", "loss"), [([], nn.BCEWithLogitsLoss()), ([nn.Sigmoid()], nn.BCELoss())]
)
def test_binary_accuracy_counts_each_output(layers, loss):
    batches = [(X, wg.tensor([[0.0, 1.0], [1.0, 1.0], [0.0, 1.0]]))]
    judged = trainer(*layers, loss=loss, metrics="accuracy")
    assert judged.evaluate(batches)["accuracy"] == pytest.approx(5 / 6)
    assert judged.confusion_matrix(batches).tolist() == [[2, 0], [1, 3]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: trainer().fit(X, Y), "TensorDataset"),
        (lambda: trainer().fit([(X, Y)], validation_data=(X, Y)), "TensorDataset"),
        (lambda: trainer().predict((X, X)), "TensorDataset"),
        (lambda: trainer().fit([(torch.ones(3, 2), torch.ones(3))]), "torch.Tensor"),
        (lambda: trainer(max_grad_norm=-1), "above 0"),
        (lambda: wg.Trainer(nn.Linear(2, 2), trainer().optimizer, nn.MSELoss()), "none of the"),
    ],
)
def test_slips_are_named(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()


def test_early_stopping_starts_afresh_however_it_is_given():
    stopper = EarlyStopping("loss", patience=3, min_delta=9)
    trainer().fit([(X, Y)], 9, callbacks=[stopper])
    stopper.best_epoch = 7
    for given in (stopper, iter([stopper])):
        assert len(trainer().fit([(X, Y)], 20, callbacks=given)["loss"]) == 4


def test_a_validation_loss_of_nan_stops_the_run(tmp_path):
    with pytest.raises(wg.TrainingError, match="validation loss is nan"):
        trainer().fit([(X, Y)], validation_data=[(X * np.nan, Y)], checkpoint=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_class_names_may_be_an_array(tmp_path):
    trainer().plot(tmp_path / "run.svg", [(X, Y)], np.array(["cat", "dog"]))
    assert "dog" in (tmp_path / "run.svg").read_text()
