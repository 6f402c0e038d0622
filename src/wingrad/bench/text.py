"""The training steps of TextCNN and of an LSTM: forward, backward, and Adam."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from wingrad.bench.frameworks import OURS, frameworks, to_array
from wingrad.bench.method import Case, Contender, Trial
from wingrad.bench.options import WINGRAD, Options, Peer
from wingrad.core.op import Array
from wingrad.graph import function
from wingrad.models import textcnn

# Those of Pang and Lee's movie-review sentences, where a batch is padded to 48 or to 64 tokens.
_BATCH, _VOCABULARY, _LENGTHS, _CLASSES = 50, 18_000, (48, 64), 2
_LSTM_WIDTH, _LSTM_LAYERS = 256, 2
_BATCHES = 32  # taken in turn, so that the step meets rare words too
# Adam's first update is the sign of the gradient, which rounding decides where that is nearly 0.
_TOLERANCE = 0.02

Batch = tuple[Array, Array]  # tokens and labels


def cases(options: Options) -> Iterator[Case]:
    models = [("TextCNN", _textcnn, length) for length in _LENGTHS]
    models.append((f"LSTM, {_LSTM_LAYERS} layers of {_LSTM_WIDTH}", _lstm, _LENGTHS[-1]))
    for name, build, length in models:
        title, prepare = (
            f"{name}, batch {_BATCH}, length {length}",
            partial(_prepare, build, length),
        )
        yield Case("text training step", title, partial(prepare, options), _TOLERANCE)


def twin_of(model: textcnn.TextCNN) -> Any:
    """The same network in PyTorch, with the same weights."""

    from wingrad.bench import twins

    twin = twins.on_torch(textcnn).TextCNN(
        model.embedding.num_embeddings,
        model.fc.out_features,
        model.embedding.embedding_dim,
        widths=[conv.kernel_size[0] for conv in model.convs],
        filters=model.fc.in_features // len(model.convs),
        dropout=model.dropout.p,
    )
    return _with_weights_of(model, twin)


def _with_weights_of(model: Any, twin: Any) -> Any:
    import torch

    weights = model.state_dict().items()
    twin.load_state_dict({name: torch.tensor(to_array(value)) for name, value in weights})
    return twin


def _textcnn() -> tuple[Any, Callable[[Any], Any]]:
    """The model, and what makes a twin of it with PyTorch's module."""
    model = textcnn.TextCNN(_VOCABULARY, _CLASSES)
    return model, lambda _: twin_of(model)


def _lstm() -> tuple[Any, Callable[[Any], Any]]:
    model = _lstm_classifier(OURS.api)
    return model, lambda api: _with_weights_of(model, _lstm_classifier(api))


def _lstm_classifier(api: Any) -> Any:
    class Classifier(api.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.embedding = api.nn.Embedding(_VOCABULARY, _LSTM_WIDTH)
            self.lstm = api.nn.LSTM(_LSTM_WIDTH, _LSTM_WIDTH, _LSTM_LAYERS, batch_first=True)
            self.fc = api.nn.Linear(_LSTM_WIDTH, _CLASSES)

        def forward(self, tokens: Any) -> Any:
            return self.fc(self.lstm(self.embedding(tokens))[0].mean(1))

    return Classifier()


def _prepare(
    build: Callable[[], tuple[Any, Callable[[Any], Any]]], length: int, options: Options
) -> Trial:
    OURS.api.manual_seed(0)
    model, twin = build()
    random = np.random.default_rng(0)
    batches = [_sentences(length, random) for _ in range(_BATCHES)]
    peers, expected = [], None
    if peer := next((each for each in frameworks(options) if not each.is_ours), None):
        oracle = _trainer(peer.api, twin(peer.api), batches)
        expected = oracle.read(oracle.run())
        peers = [_trainer(peer.api, twin(peer.api), batches, fused=each) for each in (False, True)]
    return Trial([_trainer(OURS.api, model, batches), *peers], expected)


def _sentences(length: int, random: np.random.Generator) -> Batch:
    """Sentences of any length up to `length`, whose words follow Zipf's law."""
    tokens = (_VOCABULARY ** random.random((_BATCH, length))).astype(np.int64)
    tokens[np.arange(length) > random.integers(length, size=(_BATCH, 1))] = 0
    return tokens, random.integers(_CLASSES, size=_BATCH)


def _trainer(api: Any, model: Any, batches: list[Batch], **settings: bool) -> Contender:
    optimizer = api.optim.Adam(model.parameters(), **settings)
    initial, steps = _weights(model), 0

    def step(tokens: Any, labels: Any) -> Any:
        optimizer.zero_grad()
        loss = api.nn.functional.cross_entropy(model(tokens), labels)
        loss.backward()
        optimizer.step()
        return loss

    is_ours = api is OURS.api
    take_step = function(step) if is_ours else step

    def run() -> Any:
        nonlocal steps
        # The frameworks draw different masks, so the step that is checked has no dropout.
        if steps < 2:
            model.train(steps > 0)
        tokens, labels = batches[steps % len(batches)]
        steps += 1
        return take_step(api.tensor(tokens), api.tensor(labels)).item()

    return Contender(
        WINGRAD if is_ours else Peer.PYTORCH,
        run,
        setting="fused Adam" if settings.get("fused") else "default Adam",
        read=lambda _: _weights(model) - initial,
    )


def _weights(model: Any) -> Array:
    return np.concatenate([to_array(parameter).ravel() for parameter in model.parameters()])
