"""Seeded random programs, written against the API that Wingrad and PyTorch share."""

import random
from math import prod

import numpy as np

CHANNELS = (1, 1, 2, 3, 4, 4, 8, 17, 32, 70)
MOST_VALUES = 40_000
ACTIVATIONS = (
    "relu",
    "relu",
    "relu6",
    "leaky_relu",
    "gelu",
    "silu",
    "hardswish",
    "sigmoid",
    "tanh",
)


class RandomGraph:
    """`graph(m, x, weights)` runs it in `m`, which is `wingrad` or `torch`.

    It is grown by running it in `oracle`. The first size of every value is the batch, and nothing
    depends on that size, so it may be symbolic.
    """

    def __init__(self, seed, oracle):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.pick, self.oracle = self.random.choice, oracle
        size = self.pick([(), (9,), (1, 1), (5, 4), (8, 8), (8, 8), (13, 7), (16, 16)])
        self.shape = (self.pick(CHANNELS), *size)
        self.weights, self.steps = [], []
        self.values = [oracle.zeros(2, *self.shape)]
        makers = [getattr(self, name) for name in dir(self) if name.startswith("_add_")]
        makers += [self._add_product] * 4 + [self._add_sum, self._add_activation] * 2
        makers += [self._add_cat, self._add_batch_norm, self._add_block, self._add_branches]
        for _ in range(self.random.randint(2, 12)):
            self.pick(makers)(self._recent())
        extra = self.random.choices(range(len(self.values)), k=self.pick([0, 0, 1, 3]))
        self.outputs = [len(self.values) - 1, *extra]
        del self.oracle, self.values  # a trace would watch them as state

    def __call__(self, m, x, weights):
        values = [x]
        for step, operands, held in self.steps:
            values.append(step(m, *(values[i] for i in operands), *(weights[i] for i in held)))
        return [values[i] for i in self.outputs]

    def input(self, batch):
        return self.rng.standard_normal((batch, *self.shape)).astype(np.float32)

    def _recent(self):
        last = len(self.values) - 1
        return last if self.random.random() < 0.75 else self.random.randint(0, last)

    def _normal(self, *shape, fan_in=1):
        return (self.rng.standard_normal(shape) / fan_in**0.5).astype(np.float32)

    def _step(self, step, operands, *weights):
        """The position of the new value, or of the first operand if it would be too large."""
        m = self.oracle
        value = step(m, *(self.values[i] for i in operands), *map(m.tensor, weights))
        if not 0 < value.numel() <= MOST_VALUES:
            return operands[0]
        held = range(len(self.weights), len(self.weights) + len(weights))
        self.weights += weights
        self.steps.append((step, operands, held))
        self.values.append(value)
        return len(self.values) - 1

    def _like(self, i, key):
        wanted = key(self.values[i].shape)
        return [j for j, value in enumerate(self.values) if key(value.shape) == wanted]

    def _linear(self, i, outputs):
        inputs = self.values[i].shape[-1]
        bias = [self._normal(outputs)][: self.pick([0, 1])]
        weight = self._normal(outputs, inputs, fan_in=inputs)
        return self._step(lambda m, *all: m.nn.functional.linear(*all), [i], weight, *bias)

    def _convolve(self, i, outputs, keeps_size):
        _, inputs, *size = self.values[i].shape
        if not size:
            return self._linear(i, outputs)
        groups = self.pick([1, 1, 1, *(g for g in (2, inputs) if inputs % g == outputs % g == 0)])
        dilation, is_transposed = self.pick([1, 1, 1, 2]), self.random.random() < 0.25
        kernel = [self.pick([1, 3, 3, 3, 5])] * len(size)
        options = {"padding": dilation * (kernel[0] // 2), "stride": 1}
        if not keeps_size:
            kernel = [self.random.randint(1, 4) for _ in size]
            fitting = (
                max(dilation * (k - 1) + 2 - n for k, n in zip(kernel, size, strict=True)) // 2
            )
            padding = 0 if is_transposed else max(fitting, self.pick([0, 1, 2]))
            options = {"padding": padding, "stride": self.pick([1, 2, 2, 3])}
            if is_transposed:
                options["output_padding"] = self.random.randrange(options["stride"])
        channels = (inputs, outputs // groups) if is_transposed else (outputs, inputs // groups)
        weight = self._normal(*channels, *kernel, fan_in=inputs // groups * prod(kernel))
        name = f"conv{'_transpose' * is_transposed}{len(size)}d"

        def step(m, *tensors):
            function = getattr(m.nn.functional, name)
            return function(*tensors, dilation=dilation, groups=groups, **options)

        return self._step(step, [i], weight, *[self._normal(outputs)][: self.pick([0, 1])])

    def _add_product(self, i):
        outputs = self.pick([self.values[i].shape[1], self.pick(CHANNELS)])
        return self._convolve(i, outputs, keeps_size=self.random.random() < 0.6)

    def _add_linear(self, i):
        return self._linear(i, self.pick([self.values[i].shape[-1], self.pick(CHANNELS)]))

    def _add_batch_norm(self, i):
        channels = self.values[i].shape[1]
        # The statistics of a handful of values are ill-conditioned.
        is_training = self.random.random() < 0.2 and prod(self.values[i].shape[2:]) > 8

        def step(m, x, mean, deviation, gamma, beta):
            kept = (None, None) if is_training else (mean.detach(), deviation.detach() ** 2 + 0.5)
            return m.nn.functional.batch_norm(x, *kept, gamma, beta, is_training, eps=0.1)

        return self._step(step, [i], *self._normal(4, channels))

    def _add_activation(self, i):
        name = self.pick(ACTIVATIONS)
        return self._step(lambda m, x: getattr(m.nn.functional, name)(x), [i])

    def _add_sum(self, i):
        operands = self.random.sample([i, self.pick(self._like(i, tuple))], 2)
        return self._step(lambda m, a, b: a + b, operands)

    def _add_block(self, i):
        for add in (self._add_product, self._add_batch_norm, self._add_sum, self._add_activation):
            i = add(i) if self.random.random() < 0.8 else i
        return i

    def _add_broadcast(self, i):
        _, channels, *size = shape = self.values[i].shape
        by_channel = (channels, *[1] * len(size))
        addend = self.pick([by_channel, (1, *by_channel), shape[-1:], shape[1:], ()])
        step = self.pick([lambda m, x, b: x + b, lambda m, x, b: b + x, lambda m, x, b: x * b])
        return self._step(step, [i], np.asarray(self._normal(*addend)))

    def _add_context(self, i):
        j = self.pick(self._like(i, lambda shape: (len(shape), shape[1])))
        axes = tuple(range(2, self.values[i].ndim)) or 1
        return self._step(lambda m, x, y: x + y.mean(axes, keepdim=True), [i, j])

    def _add_cat(self, i):
        axis = self.pick([1, 1, 1, self.values[i].ndim - 1])
        others = self._like(i, lambda shape: (len(shape), shape[:axis], shape[axis + 1 :]))
        pieces = [i, *self.random.choices(others, k=self.pick([0, 1, 1, 2, 3]))]
        self.random.shuffle(pieces)
        return self._step(lambda m, *pieces: m.cat(pieces, axis), pieces)

    def _add_branches(self, i):
        for _ in range(self.random.randint(1, 3)):
            branch = self._convolve(i, self.pick(CHANNELS), keeps_size=True)
            i = self._add_cat(self.pick([self._add_activation, int])(branch))
        return i

    def _add_pool(self, i):
        size = self.values[i].shape[2:]
        if not size:
            return i
        kernel = min(*size, self.pick([1, 2, 3]))
        name, *options = self.pick(
            [
                ("max_pool", kernel, self.pick([1, 2]), kernel // 2),
                ("avg_pool", kernel, self.pick([1, 2]), kernel // 2),
                ("adaptive_avg_pool", self.pick([1, 2])),
            ]
        )
        name = f"{name}{len(size)}d"
        return self._step(lambda m, x: getattr(m.nn.functional, name)(x, *options), [i])

    def _add_pad(self, i):
        rank = self.values[i].ndim - 2
        mode, value = self.pick(
            [("constant", 0), ("constant", 0), ("constant", 1), ("replicate", 0)]
        )
        if not rank or (mode == "constant" and self.random.random() < 0.2):
            mode, rank = "constant", rank + 1
        amounts = self.random.choices([0, 1, 1, 2], k=2 * rank)
        padded = self._step(lambda m, x: m.nn.functional.pad(x, amounts, mode, value), [i])
        return self.pick([self._add_product, self._add_pool])(padded)

    def _add_view(self, i):
        shape = self.values[i].shape
        views = [
            lambda m, x: x.transpose(1, -1),
            lambda m, x: x.movedim(1, -1),
            lambda m, x: x.flatten(1),
            lambda m, x: x.flatten(1).unflatten(1, tuple(shape[1:])),
            lambda m, x: x.flatten(2) if x.ndim == 4 else x.unsqueeze(-1),
            lambda m, x: x[:, shape[1] // 2 :],
            lambda m, x: x[..., ::2],
            lambda m, x: x[:, :1].expand_as(x),
            lambda m, x: x.chunk(2, 1)[-1],
            lambda m, x: x.flip(-1),
            lambda m, x: x.clone(),
            lambda m, x: x.detach(),
        ]
        return self._step(self.pick(views), [i])

    def _add_write(self, i):
        how = self.random.randrange(3)

        def step(m, x, other):
            y = x.clone()
            if how == 0:
                y += other
            elif how == 1:
                y[:, :1] = other[:, -1:]
            else:
                y.relu_()
            return y

        return self._step(step, [i, self.pick(self._like(i, tuple))])

    def _add_other_dtype(self, i):
        steps = [
            lambda m, x: (x.double() * 0.5 + x).to(x.dtype),
            lambda m, x: x + m.arange(x.shape[-1]) % 2,
            lambda m, x: m.where(m.arange(x.shape[-1]) % 2 == 0, x, 0.25),
            lambda m, x: x + m.tensor(0.5, dtype=m.float64),
        ]
        return self._step(self.pick(steps), [i])

    def _add_repeat(self, i):
        """Compute an earlier value again, and add the two."""
        if i == 0:
            return i
        self.steps.append(self.steps[i - 1])
        self.values.append(self.values[i])
        return self._step(lambda m, a, b: a + b, [i, len(self.values) - 1])
