import warnings

from ops.samples import Sample, integers, normal

import wingrad as wg
from wingrad.core.dispatch import apply_multi
from wingrad.ops import cells
from wingrad.ops.recurrent import RECURRENT_STEP, recur


def ours(kind, reverses=(False,)):
    """On sequences that have the batch first, as have their states."""

    def call(m, x, *others):
        state = [part.transpose(0, 1) for part in others[: kind.states]]
        end = kind.states + kind.weights * len(reverses)
        weights, lengths = others[kind.states : end], others[end:]
        return recur(tuple(map(kind, reverses)), x.transpose(0, 1), state, weights, *lengths)

    return call


def theirs(name, states=1, bidirectional=False):
    def call(m, x, *others):
        state = [part.transpose(0, 1) for part in others[:states]]
        given = x.transpose(0, 1), state if state[1:] else state[0], others[states:]
        with warnings.catch_warnings(action="ignore"):  # that oneDNN has no projection
            return getattr(m, name)(*given, True, 1, 0.0, False, bidirectional, False)

    return call


def inputs(kind, directions=1, steps=3):
    rows, outputs = 3 * kind.gates, 2 if kind is cells.ProjectedLstm else 3
    shapes = [(rows, 2), (rows, outputs), (rows,), (rows,), (outputs, 3)][: kind.weights]
    state = [normal(2, directions, width) for width in (outputs, 3)[: kind.states]]
    return normal(2, steps, 2), *state, *(normal(*shape) / 2 for shape in shapes * directions)


def sample(name, kind, oracle, reverses=(False,), lengths=()):
    given = inputs(kind, len(reverses))
    symbolic = [*range(1 + kind.states), *[len(given)] * len(lengths)]
    options = {"oracle": oracle, "symbolic": symbolic, "tolerance": 5e-6}
    return Sample(name, ours(kind, reverses), *given, *lengths, **options)


SAMPLES = [
    sample("tanh", cells.TanhRnn, theirs("rnn_tanh")),
    sample("relu", cells.ReluRnn, theirs("rnn_relu", 1, True), (False, True)),
    sample("lstm", cells.Lstm, theirs("lstm", 2)),
    sample("projected", cells.ProjectedLstm, theirs("lstm", 2)),
    sample("gru", cells.Gru, theirs("gru")),
    sample("early_reset", cells.EarlyResetGru, False, (True,), [integers(1, 3, 2)]),
    Sample(
        "step",
        lambda m, *given: apply_multi(RECURRENT_STEP, *given, cell=cells.Lstm()),
        *(normal(*shape) / 2 for shape in [(2, 4), (2, 3), (2, 3), (12, 4), (12, 3), (12,), (12,)]),
        oracle=lambda m, x, h, c, *weights: m.lstm_cell(x, (h, c), *weights),
    ),
    Sample(
        "no_steps",
        ours(cells.Gru),
        *inputs(cells.Gru, steps=0),
        error=wg.ShapeError,
        match="at least one step",
    ),
    Sample(
        "flat_weight",
        lambda m, x, h, w, r, *biases: ours(cells.Gru)(m, x, h, w, r[0], *biases),
        *inputs(cells.Gru),
        error=wg.ShapeError,
        match="must be a matrix",
    ),
    Sample(
        "state_for_two_directions",
        ours(cells.Gru),
        *inputs(cells.Gru, 2)[:6],
        error=wg.ShapeError,
        match=r"the state h must have the shape \(1, 2, 3\)",
    ),
]
