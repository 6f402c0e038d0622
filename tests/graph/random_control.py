"""Seeded programs of nested branches and loops, which run in Wingrad and in PyTorch alike."""

import numpy as np
import torch

import wingrad as wg

WIDTH = 3


class _Python:
    """PyTorch, with Python's own `if` and `while`."""

    def __getattr__(self, name):
        return getattr(torch, name)

    @staticmethod
    def cond(p, then, otherwise, operands):
        return then(*operands) if p else otherwise(*operands)

    @staticmethod
    def while_loop(test, body, state):
        while test(*state):
            state = body(*state)
        return state


PYTORCH = _Python()


class RandomProgram:
    """Each statement appends tensors of (batch, WIDTH) to a list, and may read any that is there.

    Without `grows`, all sizes follow from the batch. An ONNX file forgets that it `detaches`.
    """

    def __init__(self, seed, grows=True, detaches=True):
        self._rng, self._grows, self._detaches = np.random.default_rng(seed), grows, detaches
        shapes = [(WIDTH, WIDTH), (WIDTH, WIDTH), (WIDTH,)]
        self.weights = [self._rng.standard_normal(shape, np.float32) for shape in shapes]
        self._statements = [self._cond(2), self._loop(2), self._statement(2)]
        self._rng.shuffle(self._statements)

    def __call__(self, m, x, trips, weights):
        values = [x, x.cos()]
        for statement in self._statements:
            values += statement(m, values, trips, weights)
        return [values[-1], sum(values[2:])]

    def _picker(self):
        at = int(self._rng.integers(1, 5))
        return lambda values: values[-min(at, len(values))]

    def _statement(self, depth):
        kinds = [self._cond, self._loop] + [self._ragged, self._growing] * self._grows
        if depth and self._rng.random() < 0.4:
            return kinds[self._rng.integers(len(kinds))](depth)
        a, b, which = self._picker(), self._picker(), self._rng.integers(2)
        choices = [
            lambda v, w: (a(v) @ w[which] + w[2]).tanh(),
            lambda v, w: (a(v) * b(v)).sin(),
            lambda v, w: a(v) - b(v).mean(0, keepdim=True),
            lambda v, w: a(v).softmax(1) + (b(v).detach() if self._detaches else b(v)) / 2,
            lambda v, w: a(v).sigmoid() * w[2],
            lambda v, w: a(v),
        ]
        choice = choices[self._rng.integers(len(choices))]
        return lambda m, values, trips, weights: [choice(values, weights)]

    def _block(self, depth):
        statements = [self._statement(depth - 1) for _ in range(self._rng.integers(1, 4))]
        second = self._picker()

        def block(m, values, trips, weights):
            for statement in statements:
                values = [*values, *statement(m, values, trips, weights)]
            return values[-1], second(values)

        return block

    def _predicate(self):
        a, column, limit = self._picker(), self._rng.integers(WIDTH), self._rng.normal(0, 0.3)
        return lambda values: a(values)[:, column].sum() > float(limit)

    def _cond(self, depth):
        test, a, blocks = self._predicate(), self._picker(), [self._block(depth) for _ in "ab"]

        def run(m, values, *rest):
            branches = (lambda x, f=f: f(m, [*values, x], *rest) for f in blocks)
            return list(m.cond(test(values), *branches, (a(values),)))

        return run

    def _loop(self, depth):
        a, b, block = self._picker(), self._picker(), self._block(depth)
        may_go_on, least = self._predicate(), int(self._rng.integers(3))

        def run(m, values, trips, weights):
            def test(i, *state):
                return (i < trips) & ((i < least) | may_go_on(state))

            def body(i, *state):
                return i + 1, *block(m, [*values, *state], trips, weights)

            return list(m.while_loop(test, body, (trips * 0, a(values), b(values)))[1:])

        return run

    def _ragged(self, _):
        test, a = self._predicate(), self._picker()

        def run(m, values, *_):
            x = a(values)
            rows = m.cond(test(values), lambda: x[:1] * 2, lambda: m.cat([x, x.sin()]), ())
            return [x * rows.mean(0)]

        return run

    def _growing(self, _):
        a = self._picker()

        def run(m, values, trips, weights):
            def body(i, rows):
                return i + 1, m.cat([rows, (rows.mean(0, keepdim=True) @ weights[0]).tanh()])

            _, rows = m.while_loop(lambda i, _: i < trips, body, (trips * 0, a(values)))
            return [a(values) + rows.square().mean(0).sin()]

        return run


def with_gradients(m, forward, x, trips, weights):
    """The outputs, and the gradients of a loss on them for `x` and the weights."""
    outputs, variables = forward(x, trips), [x, *weights]
    loss = outputs[0].sin().sum() + outputs[1].square().mean() + x.sum()
    found = m.autograd.grad(loss, variables, allow_unused=True)
    return [*outputs, *(v * 0 if g is None else g for v, g in zip(variables, found, strict=True))]


def feeds(seed):
    rng = np.random.default_rng(seed)
    sizes = [(2, 3), (2, 0), (5, 2), (1, 1)]
    return [(rng.standard_normal((n, WIDTH), np.float32), np.array(trips)) for n, trips in sizes]


def expected(program, x, trips):
    x, *weights = (torch.tensor(a, requires_grad=True) for a in (x, *program.weights))

    def forward(x, trips):
        return program(PYTORCH, x, trips, weights)

    results = with_gradients(PYTORCH, forward, x, torch.tensor(trips), weights)
    return [each.detach().numpy() for each in results]


def assert_same(actual, wanted, context):
    for position, (a, b) in enumerate(zip(actual, wanted, strict=True)):
        a = a.detach().numpy() if isinstance(a, wg.Tensor) else a
        slack = 1e-4 * max(np.abs(b).max(initial=0), 1)
        np.testing.assert_allclose(a, b, 0, slack, err_msg=f"{context}, {position}", strict=True)
