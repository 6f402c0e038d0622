from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import wingrad as wg
from wingrad.bench.text import twin_of
from wingrad.models import TextCNN, Tokenizer

POLARITY = Path(__file__).resolve().parents[3] / "shared" / "data" / "polarity"
LENGTHS = (0, 1, 2, 4, 5, 11, 16)


@pytest.fixture
def model():
    wg.manual_seed(0)
    model = TextCNN(50, 3, embedding_dim=40, filters=24).eval()
    with wg.no_grad():
        model.embedding.weight *= 10  # so that the words outweigh the biases
    return model


@pytest.fixture
def tokens():
    words = np.random.default_rng(0).integers(1, 50, (len(LENGTHS), max(LENGTHS)))
    return words * (np.arange(max(LENGTHS)) < np.array(LENGTHS)[:, None])


def logits(model, tokens):
    return model(wg.tensor(tokens)).detach().numpy()


def by_definition(model, sentence):
    """Each filter's best match among the windows that overlap the sentence, and an empty one."""
    weights = {name: value.numpy().astype(float) for name, value in model.state_dict().items()}
    vectors, features = weights["embedding.weight"][sentence], []
    for index in range(len(model.convs)):
        weight, bias = weights[f"convs.{index}.weight"], weights[f"convs.{index}.bias"]
        width = weight.shape[2]
        matches = np.zeros((len(sentence) + width, len(bias)))
        for position, vector in enumerate(vectors):
            matches[position : position + width] += np.einsum("fet,e->tf", weight, vector)[::-1]
        features.append(np.maximum(matches.max(0) + bias, 0))
    return weights["fc.weight"] @ np.concatenate(features) + weights["fc.bias"]


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_logits_depend_on_neither_padding_nor_batch(model, tokens, algorithm):
    sentences = [row[:length] for row, length in zip(tokens, LENGTHS, strict=True)]
    expected = [by_definition(model, sentence) for sentence in sentences]
    with wg.conv_algorithm(algorithm):
        alone = [logits(model, sentence[None])[0] for sentence in sentences]
        np.testing.assert_allclose(alone, expected, atol=2e-6)
        for extra in (0, 1, 7, 48):
            padded = np.pad(tokens, ((0, 0), (0, extra)))
            np.testing.assert_allclose(logits(model, padded), expected, atol=2e-6)


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_gradients_match_pytorch_in_float64(model, tokens, algorithm):
    twin, labels = twin_of(model).double().eval(), np.arange(len(tokens)) % 3
    with wg.conv_algorithm(algorithm):
        for api, each in ((wg, model), (torch, twin)):
            api.nn.functional.cross_entropy(each(api.tensor(tokens)), api.tensor(labels)).backward()
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        np.testing.assert_allclose(ours.grad.numpy(), theirs.grad.numpy(), atol=1e-6)


def test_the_export_takes_any_batch_and_length(model, tokens, tmp_path):
    path, axes = tmp_path / "model.onnx", {"tokens": {0: "batch", 1: "length"}}
    wg.onnx.export(model, (wg.tensor(tokens[:2]),), path, dynamic_axes=axes)
    session, imported = onnxruntime.InferenceSession(path), wg.onnx.load(path)
    for batch in (tokens, tokens[:1, :1], tokens[3:, :3], np.tile(tokens, (2, 5))):
        expected = logits(model, batch)
        np.testing.assert_allclose(session.run(None, {"tokens": batch})[0], expected, atol=1e-5)
        np.testing.assert_allclose(logits(imported, batch), expected, atol=1e-5)


def train_and_score(api, model, batches, test):
    optimizer = api.optim.Adam(model.parameters())
    schedule = api.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))

    def step(tokens, labels):
        optimizer.zero_grad()
        api.nn.functional.cross_entropy(model(tokens), labels).backward()
        optimizer.step()

    take_step = wg.function(step) if api is wg else step
    for batch in batches:
        take_step(*map(api.tensor, batch))
        schedule.step()
    tokens, labels = test
    with api.no_grad():
        return (model.eval()(api.tensor(tokens)).argmax(1).numpy() == labels).mean()


@pytest.mark.slow
@pytest.mark.skipif(not POLARITY.is_dir(), reason="needs Pang and Lee's sentence polarity data")
def test_movie_reviews_are_learnt_as_well_as_in_pytorch(request):
    """The two get the same initial weights and batches, and draw their own dropout masks."""
    files = [POLARITY / f"rt-polarity.{name}" for name in ("neg", "pos")]
    classes = [path.read_bytes().decode("cp1252").rstrip("\n").split("\n") for path in files]
    texts = [text for sentences in classes for text in sentences]
    labels = np.repeat([0, 1], list(map(len, classes)))
    random = np.random.default_rng(0)
    test, train = np.split(random.permutation(len(texts)), [len(texts) // 10])
    tokenizer = Tokenizer.train(texts[index] for index in train)

    def batch(indices):
        return tokenizer(texts[index] for index in indices).numpy(), labels[indices]

    orders = [random.permutation(train) for _ in range(3)]
    batches = [batch(order[at : at + 50]) for order in orders for at in range(0, len(train), 50)]
    # PyTorch's threads wait by spinning, which on a busy machine outlasts the work.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    wg.manual_seed(0)
    torch.manual_seed(0)
    model = TextCNN(tokenizer.vocabulary_size, 2)
    theirs = train_and_score(torch, twin_of(model), batches, batch(test))
    ours = train_and_score(wg, model, batches, batch(test))
    print(f"accuracy: Wingrad {ours:.2%}, PyTorch {theirs:.2%}")
    assert ours >= 0.73
    assert abs(ours - theirs) <= 0.015
