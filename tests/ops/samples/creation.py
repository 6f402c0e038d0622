import numpy as np
from ops.samples import Sample, integers, normal

import wingrad as wg

X, INTEGERS = normal(3, 4) * 9, integers(-300, 300, 3, 4)
CASTS = ["half", "float", "double", "char", "short", "int", "long", "bool"]


def calls(name, *argument_lists, **options):
    return lambda m: [getattr(m, name)(*arguments, **options) for arguments in argument_lists]


def each_tensor(*data):
    return lambda m: list(map(m.tensor, data))


SAMPLES = [
    Sample("tensor", each_tensor(1, 1.5, True, [], [[1, 2.5]], (True, 2), [[], []], range(3))),
    Sample("tensor_arrays", each_tensor(X, X.astype("f2"), np.float64(1), [np.float32(1), 2.0])),
    Sample("tensor_of_tensors", lambda m: m.tensor([m.ones(()), m.zeros(())])),
    Sample("tensor_dtype", lambda m: (m.tensor([0.1], dtype=m.double), m.tensor(X, dtype=m.int8))),
    Sample("zeros", calls("zeros", (2, 3), ((2, 3),), ([0],), ((),))),
    Sample("ones", lambda m: (m.ones(2, dtype=m.bool), m.ones(size=(1, 2), device="cpu"))),
    Sample("full", calls("full", ((2,), 1), ((2,), 1.5), ((), True), ((1,), -np.inf))),
    Sample("empty", lambda m: m.empty(2, 3, dtype=m.int16).fill_(1)),
    Sample("arange", calls("arange", (5,), (0,), (2, 9, 3), (5, -1, -2), (0, 1, 0.3), (2.5,))),
    Sample("arange_exact", lambda m: (m.arange(2**60, 2**60 + 3), m.arange(3, dtype=m.double))),
    Sample("linspace", calls("linspace", (0, 1, 5), (3, -3, 2), (1, 2, 1), (0, 1, 0))),
    Sample("eye", lambda m: (m.eye(3), m.eye(2, 4, dtype=m.long), m.eye(0))),
    Sample("like", lambda m, x: (m.zeros_like(x), m.ones_like(x), m.full_like(x, 2.5)), INTEGERS),
    Sample("new", lambda m, x: (x.new_zeros(2), x.new_ones(x.shape), x.new_full((1,), 3)), X),
    Sample("new_tensor", lambda m, x: x.new_tensor([1, 2]), X),
    Sample("sizes_as_values", lambda m, x: x / x.shape[0] + m.arange(x.shape[0])[:, None], X),
    Sample("clone", lambda m, x: (x.clone(), x.T.contiguous(), x.cpu()), X),
    Sample("cast_floats", lambda m, x: [getattr(x, name)() for name in CASTS], X, order=0),
    Sample(
        "cast_integers", lambda m, x: [getattr(x, name)() for name in [*CASTS, "byte"]], INTEGERS
    ),
    Sample("cast_gradient", lambda m, x: (x.double() * 3, x.to("cpu", m.double)), X),
    Sample("type_as", lambda m, x, y: (y.type_as(x), x.to(y), y.to(dtype=m.bool)), X, INTEGERS),
]

for name, call, error, match in [
    ("ragged", each_tensor([[1], [1, 2]]), wg.ShapeError, "rectangular"),
    ("text", each_tensor(["1"]), wg.DTypeError, "real numbers"),
    ("dates", each_tensor(np.array([1], "datetime64[s]")), wg.DTypeError, "datetime"),
    ("range", lambda m: m.tensor([300], dtype=m.uint8), wg.ArgumentError, "out of range"),
    ("fill", lambda m: m.full((1,), np.nan, dtype=m.long), wg.ArgumentError, "out of range"),
    ("negative", calls("zeros", (2, -1)), wg.ShapeError, "negative"),
    ("fraction", calls("zeros", (2.5,)), wg.DTypeError, "integer"),
    ("step", calls("arange", (0, 1, 0)), wg.ArgumentError, "steps of 0"),
    ("direction", calls("arange", (3, 1)), wg.ArgumentError, "from 3 to 1"),
    ("device", calls("ones", (1,), device="tpu"), wg.DeviceError, "tpu"),
    ("target", lambda m: m.ones(1).to(3.5), wg.ArgumentError, "dtype"),
    ("gradient", lambda m: m.tensor([1], requires_grad=True), wg.DTypeError, "floating"),
]:
    SAMPLES.append(Sample(f"bad_{name}", call, error=error, match=match))
