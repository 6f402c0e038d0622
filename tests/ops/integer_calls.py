"""Calls of every public function, as `call(library, x, y)` on two (3, 4) tensors of integers."""

import operator

import wingrad as wg

UNARY = """abs acos acosh all amax amin any argmax argmin argsort asin asinh atan atanh bitwise_not
ceil clone cos cosh count_nonzero diagonal erf exp expm1 flatten floor frac isfinite isinf isnan log
log1p log2 log10 logical_not max mean min nan_to_num neg nonzero norm ones_like prod reciprocal relu
round rsqrt sigmoid sign sin sinh sort sqrt square squeeze std sum t tan tanh tril triu trunc unbind
var where zeros_like"""
ALONG = """all amax amin any argmax argmin argsort count_nonzero cumprod cumsum log_softmax
logsumexp max mean min prod roll softmax sort std sum topk unsqueeze var"""
BINARY = """add allclose atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift
bitwise_xor clamp clamp_max clamp_min clip div eq equal floor_divide fmod ge gt isclose le
logical_and logical_or logical_xor lt max maximum min minimum mul ne pow remainder sub
true_divide"""
OPERATORS = """add and_ eq floordiv ge gt le lshift lt mod mul ne or_ pow rshift sub truediv xor"""
AUGMENTED = """iadd iand ifloordiv ilshift imod imul ior ipow irshift isub itruediv ixor"""
ACTIVATIONS = """celu elu gelu hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish normalize
relu relu6 selu sigmoid silu softplus tanh"""
CASTS = "bool byte char double float half int long short"
NUMBERS = (True, 2, -3, 100, 200, 70_000, 2.5)
EQUATIONS = {
    1: ("ij->", "ij->i", "ij->ji", "ij", "...j->..."),
    2: ("ij,ij->", "ij,ij->ij", "ij,kj->ik", "ij,kl->", "ij,kj->k", "ij,kl->ik", "ij,ik->k"),
}


def functional(library):
    return library.nn.functional


def index(library, *rows):
    return library.tensor(rows[0] if len(rows) == 1 else rows)


def spots(library):
    return index(library, [0, 0, 2, 1], [0, 1, 2, 1], [0, 0, 0, 1])


def mask(library):
    return spots(library) > 0


def image(x):
    return x[None, None]


def assigned(x, key, value):
    x[key] = value
    return x


def named(names, call):
    return {name: lambda m, *xs, name=name: call(m, name, *xs) for name in names.split()}


def tagged(tag, calls):
    return {f"{name} {tag}": call for name, call in calls.items()}


def in_place(names):
    return " ".join(f"{name}_" for name in names.split() if hasattr(wg.Tensor, f"{name}_"))


OF_TWO = {
    **named(BINARY, lambda m, name, x, y: getattr(m, name)(x, y)),
    **named(in_place(BINARY), lambda m, name, x, y: getattr(x, name)(y)),
    **tagged(
        "operator", named(f"{OPERATORS} {AUGMENTED}", lambda m, n, x, y: getattr(operator, n)(x, y))
    ),
    **{
        f"div {mode}": lambda m, x, y, mode=mode: m.div(x, y, rounding_mode=mode)
        for mode in ("floor", "trunc")
    },
    "add alpha": lambda m, x, y: m.add(x, y, alpha=3),
    "add alpha=True": lambda m, x, y: m.add(x, y, alpha=True),
    "sub alpha": lambda m, x, y: m.sub(x, y, alpha=3),
    "addcmul": lambda m, x, y: m.addcmul(x, y, y, value=2),
    "addcdiv": lambda m, x, y: m.addcdiv(x, y, y),
    "lerp": lambda m, x, y: m.lerp(x, y, 0.25),
    "clamp both": lambda m, x, y: m.clamp(x, y, y),
    "where three": lambda m, x, y: m.where(mask(m), x, y),
    "where method": lambda m, x, y: x.where(mask(m), y),
    "masked_fill": lambda m, x, y: m.masked_fill(x, mask(m), y),
    "fill_": lambda m, x, y: x.fill_(y),
    "copy_": lambda m, x, y: x.copy_(y),
    "setitem": lambda m, x, y: assigned(x, slice(None), y),
    "setitem mask": lambda m, x, y: assigned(x, mask(m), y),
    "scatter": lambda m, x, y: m.scatter(x, 0, spots(m)[:1], y),
    "result_type": lambda m, x, y: m.zeros(1, dtype=m.result_type(x, y)),
}

OF_TWO_MATRICES = {
    **{
        f"einsum {equation}": lambda m, x, y, equation=equation: m.einsum(equation, x, y)
        for equation in EQUATIONS[2]
    },
    "einsum broadcast": lambda m, x, y: m.einsum("ij,ij->i", x, y[:, :1]),
    "einsum of size 1": lambda m, x, y: m.einsum("ij,ij->i", x[:, :1], y[:, :1]),
    "einsum three": lambda m, x, y: m.einsum("ij,kj,kl->il", x, y, x),
    "einsum three, summed": lambda m, x, y: m.einsum("ij,kl,kl->", x, y, x),
    "matmul": lambda m, x, y: m.matmul(x, y.T),
    "matmul vector": lambda m, x, y: x @ y[0],
    "mm": lambda m, x, y: m.mm(x, y.T),
    "bmm": lambda m, x, y: m.bmm(x[None], y.T[None]),
    "dot": lambda m, x, y: m.dot(x[0], y[0]),
    "outer": lambda m, x, y: m.outer(x[0], y[0]),
    "linear": lambda m, x, y: functional(m).linear(x, y, y[:, 0]),
    "conv1d": lambda m, x, y: functional(m).conv1d(x[None], y[None]),
    "conv2d": lambda m, x, y: functional(m).conv2d(image(x), image(y)),
    "conv_transpose1d": lambda m, x, y: functional(m).conv_transpose1d(x[None], y[:, None]),
    "conv_transpose2d": lambda m, x, y: functional(m).conv_transpose2d(image(x), image(y)),
    "cosine_similarity": lambda m, x, y: functional(m).cosine_similarity(x, y),
    "prelu": lambda m, x, y: functional(m).prelu(x, y[0]),
    **named(
        "l1_loss mse_loss smooth_l1_loss huber_loss kl_div",
        lambda m, name, x, y: getattr(functional(m), name)(x, y, reduction="sum"),
    ),
    "cat": lambda m, x, y: m.cat([x, y]),
    "stack": lambda m, x, y: m.stack([x, y]),
    "type_as": lambda m, x, y: x.type_as(y),
    "new_tensor": lambda m, x, y: x.new_tensor(y.tolist()),
    "tensor of scalars": lambda m, x, y: m.tensor([x[0, 0], y[0, 0]]),
    "scatter_add": lambda m, x, y: m.scatter_add(x, 0, spots(m), y),
    **{
        f"scatter_reduce {how} {own}": lambda m, x, y, how=how, own=own: m.scatter_reduce(
            x, 0, spots(m), y, how, include_self=own
        )
        for how in ("sum", "prod", "mean", "amax", "amin")
        for own in (True, False)
    },
    "index_add": lambda m, x, y: m.index_add(x, 0, index(m, [0, 2, 0]), y),
    "index_add alpha": lambda m, x, y: m.index_add(x, 0, index(m, [0, 2, 0]), y, alpha=3),
    "index_put": lambda m, x, y: m.index_put(x, (index(m, [0, 2, 0]),), y, accumulate=True),
    "getitem": lambda m, x, y: x[(y[:, 0] != 0).to(y.dtype)],
    **{
        f"{name} dtype": lambda m, x, y, name=name: getattr(m, name)(x, 1, dtype=y.dtype)
        for name in ("sum", "prod", "cumsum", "cumprod", "mean", "softmax", "log_softmax")
    },
}

OF_ONE = {
    **named(UNARY, lambda m, name, x: getattr(m, name)(x)),
    **named(f"{in_place(UNARY)} zero_ {CASTS} tolist", lambda m, name, x: getattr(x, name)()),
    **tagged("along", named(ALONG, lambda m, name, x: getattr(m, name)(x, 1))),
    **tagged("of a scalar", named(UNARY, lambda m, name, x: getattr(m, name)(x[0, 0]))),
    **tagged("along a scalar", named(ALONG, lambda m, name, x: getattr(m, name)(x[0, 0], 0))),
    **tagged("of nothing", named(UNARY, lambda m, name, x: getattr(m, name)(x[:0]))),
    **tagged("along nothing", named(ALONG, lambda m, name, x: getattr(m, name)(x[:0], 0))),
    **tagged("operator", named("abs invert neg pos", lambda m, n, x: getattr(operator, n)(x))),
    **tagged("functional", named(ACTIVATIONS, lambda m, name, x: getattr(functional(m), name)(x))),
    **{
        f"einsum {equation}": lambda m, x, equation=equation: m.einsum(equation, x)
        for equation in EQUATIONS[1]
    },
    "einsum trace": lambda m, x: m.einsum("ii", x[:, :3]),
    "einsum diagonal": lambda m, x: m.einsum("ii->i", x[:, :3]),
    "einsum of size 1": lambda m, x: m.einsum("ij->i", x[:, :1]),
    "round decimals": lambda m, x: m.round(x, decimals=-1),
    "round more decimals": lambda m, x: m.round(x, decimals=1),
    "norm dtype": lambda m, x: m.norm(x, dtype=m.float64),
    "sort descending": lambda m, x: m.sort(x, descending=True, stable=True),
    "flip": lambda m, x: m.flip(x, [0]),
    "tile": lambda m, x: m.tile(x, (2, 1)),
    "repeat_interleave": lambda m, x: m.repeat_interleave(x, 2),
    "repeats": lambda m, x: m.repeat_interleave(m.arange(4), (x[0] != 0).to(x.dtype)),
    "gather": lambda m, x: m.gather(x, 0, spots(m)),
    "take_along_dim": lambda m, x: m.take_along_dim(x, spots(m), 0),
    "index_select": lambda m, x: m.index_select(x, 0, index(m, [2, 0])),
    "masked_select": lambda m, x: m.masked_select(x, mask(m)),
    "sum_to_size": lambda m, x: x.sum_to_size(1, 4),
    "sum_to_size unchanged": lambda m, x: x.sum_to_size(3, 4),
    "embedding": lambda m, x: functional(m).embedding(spots(m), x),
    "one_hot": lambda m, x: functional(m).one_hot((x != 0).to(x.dtype), 2),
    "dropout": lambda m, x: functional(m).dropout(x, 0.5, training=False),
    "dropout all": lambda m, x: functional(m).dropout(x, 1.0),
    "hardtanh bounds": lambda m, x: functional(m).hardtanh(x, 1.5, 100.5),
    "pixel_shuffle": lambda m, x: m.pixel_shuffle(x.T[..., None], 2),
    "layer_norm": lambda m, x: functional(m).layer_norm(x, [4]),
    **named(
        "avg_pool1d max_pool1d adaptive_avg_pool1d adaptive_max_pool1d avg_pool2d max_pool2d "
        "adaptive_avg_pool2d adaptive_max_pool2d",
        lambda m, name, x: getattr(functional(m), name)(x[None], 2),
    ),
    "adaptive_avg_pool2d global": lambda m, x: functional(m).adaptive_avg_pool2d(x[None], 1),
    "max_pool2d padded": lambda m, x: functional(m).max_pool2d(x[None], 2, padding=1),
    **{
        f"pad {mode}": lambda m, x, mode=mode: functional(m).pad(x[None], (1, 2), mode)
        for mode in ("constant", "reflect", "replicate", "circular")
    },
    **{
        f"interpolate {mode}": lambda m, x, mode=mode: functional(m).interpolate(
            image(x), (5, 6), mode=mode
        )
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
    },
    "arange": lambda m, x: m.arange(-3, 100, 7, dtype=x.dtype),
    "arange by fractions": lambda m, x: m.arange(0.5, 4.2, 1.2, dtype=x.dtype),
    "linspace": lambda m, x: m.linspace(0, 100, 7, dtype=x.dtype),
    "linspace signed": lambda m, x: m.linspace(-10.5, 10.5, 7, dtype=x.dtype),
    "eye": lambda m, x: m.eye(3, dtype=x.dtype),
    "tensor of floats": lambda m, x: m.tensor([0.0, 0.5, 2.7], dtype=x.dtype),
    "item": lambda m, x: [x[0, 0].item(), int(x[0, 0]), float(x[0, 0]), bool(x[0, 0])],
}

WITH_A_NUMBER = {
    **OF_TWO,
    **tagged("reflected", named(OPERATORS, lambda m, n, x, y: getattr(operator, n)(y, x))),
    "alpha": lambda m, x, y: m.add(x, x, alpha=y),
    "addcmul value": lambda m, x, y: m.addcmul(x, x, x, value=y),
    "clamp from 1": lambda m, x, y: m.clamp(x, 1, y),
    "where numbers": lambda m, x, y: m.where(x != 0, y, 1),
    "full_like": lambda m, x, y: m.full_like(x, y),
    "new_full": lambda m, x, y: x.new_full((2,), y),
    "pad": lambda m, x, y: functional(m).pad(x, (1, 1), value=y),
    "contains": lambda m, x, y: y in x,
}
