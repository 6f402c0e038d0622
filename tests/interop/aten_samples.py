"""Calls of PyTorch that together reach every row of the table."""

from math import inf, nan

import torch
from torch.nn import functional

aten, F = torch.ops.aten, functional


def floats(*shape):
    return torch.randn(shape, requires_grad=True)


def positive(*shape):
    return (torch.rand(shape) * 0.9 + 0.05).requires_grad_()


def integers(high, *shape):
    return torch.randint(high, shape)


def mask(*shape):
    return torch.rand(shape) < 0.5


def special():
    return torch.tensor([nan, inf, -inf, 0.0, -0.0, 1.0, -2.5, 100.0, -100.0])


def named(names):
    return [getattr(aten, name) for name in names.split()]


def unary():
    within_one = "acos asin atanh log log10 log1p log2 rsqrt sqrt"
    anywhere = """abs asinh atan ceil cos cosh erf exp exp2 expm1 floor frac neg reciprocal round
        sgn sign sin sinh tan trunc isinf isnan signbit logical_not nan_to_num sigmoid tanh"""
    for function in named(within_one):
        function(special())
        yield function(positive(5))
    for function in named(anywhere):
        function(special())
        yield function(floats(2, 3))
    for function in named("abs exp neg sign sigmoid signbit sqrt bitwise_not"):
        function(integers(9, 4) - 2)
    yield (positive(3) + 1).acosh()
    yield floats(4).round(decimals=1)
    floats(4).view(torch.int32)
    torch.ops.prims.convert_element_type(floats(3).detach() * 5, torch.int32)
    mask(3).float()


def binary():
    arithmetic = "add sub rsub mul div atan2 fmod remainder pow copysign"
    choices = "maximum minimum fmax fmin clamp_min clamp_max"
    for function in named(f"{arithmetic} {choices} eq ne lt le gt ge"):
        function(special()[:, None].abs(), special()[[0, 1, 5, 6]])
        function(integers(9, 2, 1), torch.tensor(1.5))
        yield function(positive(2, 1, 3), floats(4, 1))
    for packet in named("add sub rsub mul div fmod remainder copysign clamp_min clamp_max"):
        yield getattr(packet, "Scalar", packet)(floats(3), 0.7)
    for packet in named("eq ne lt le gt ge floor_divide"):
        packet.Scalar(integers(5, 6) - 2, 2)
    for name in ("and", "or", "xor", "left_shift", "right_shift"):
        function, x = getattr(aten, f"bitwise_{name}"), integers(9, 4)
        function(x, integers(3, 4).int()), function(x, 2), function(2, x)
    for function in named("__lshift__ __rshift__"):
        function(integers(9, 4), 2), function(integers(9, 4), integers(3, 4))
    for function in named("logical_and logical_or logical_xor"):
        function(special(), mask(2, 1))
    for mode in ("floor", "trunc"):
        (integers(19, 8) - 9).div(integers(3, 8) + 1, rounding_mode=mode)
        aten.div.Scalar_mode(floats(8).detach(), -0.3, rounding_mode=mode)
    aten.floor_divide.default(integers(19, 8) - 9, torch.tensor(-4))
    torch.remainder(7, integers(4, 3) + 1)
    torch.hypot(special()[:, None], special()), torch.hypot(*torch.full((2,), 1e30))
    yield torch.hypot(floats(3), floats(2, 1))
    yield torch.add(floats(3), floats(3), alpha=-2.5)
    yield floats(3) * torch.tensor(2.0, dtype=torch.float64)
    yield from (positive(3) ** 1.7, floats(3) ** 3, 2 ** floats(3))
    yield from (floats(6).clamp(-0.5, 0.4), floats(6).clamp(floats(6), floats(6)))
    yield from (floats(3).lerp(floats(3), 0.7), floats(3).lerp(floats(3), positive(3)))
    yield from (floats(2, 3).masked_fill(mask(3), value) for value in (2.0, floats()))
    yield torch.where(mask(2, 1), floats(3), 0)


def activations():
    names = "celu elu gelu hardsigmoid hardswish hardtanh leaky_relu log_sigmoid mish relu selu"
    for function in named(f"{names} silu softplus"):
        yield function(floats(40) * 4)
        yield function(torch.tensor([-100.0, 100.0], requires_grad=True))
    yield F.gelu(floats(9), approximate="tanh")
    yield F.threshold(floats(9), 0.3, 2.0)
    yield from (F.glu(floats(3, 4)), F.prelu(floats(2, 3, 4), floats(3)))
    F.hardtanh(integers(9, 5), 2, 5)
    for function in F.softmax, F.log_softmax:
        yield from (function(floats(2, 3, 4), 1), function(floats(), 0), function(floats(0, 3), 1))


def creation():
    x = floats(2, 3).detach()
    for size in (2, 3), (), (0, 2):
        torch.zeros(size), torch.ones(size, dtype=torch.bool), torch.full(size, 7)
        torch.empty(size), x.new_zeros(size), x.new_ones(size), x.new_empty(size)
        x.new_full(size, 2.9, dtype=torch.int32)
    torch.zeros_like(x), torch.ones_like(x), torch.full_like(x, -inf), torch.empty_like(x)
    torch.empty_strided((2, 3), (1, 2)), x.new_empty_strided((2, 3), (1, 2))
    torch.empty_permuted((2, 3), (1, 0)), torch.scalar_tensor(3)
    torch.arange(4), torch.arange(2, 5), torch.arange(1, -2, -0.4), torch.linspace(-1, 2, 7)
    yield aten.fill(floats(2, 3), floats())


def movement():
    x = floats(2, 3, 4)
    yield from (x.permute(2, 0, 1), x.transpose(0, -1), x[0].t(), x.view(-1, 4), x.mT.reshape(24))
    yield from (x[:, None].expand(-1, 5, -1, -1), x.repeat(2, 1, 2, 1), x.flip(0, 2), x[...])
    yield from (x[:1].squeeze(), x[:1].squeeze(0), x[:1].squeeze((0, 1)), x.roll((1, -5), (0, 2)))
    yield from (x[:, 1:], x[..., -3:9:2], x[:, 2:1], x[:, -1], x.tril(1), x.triu(-1), x.roll(5))
    yield from (*x.split(3, 2), *x.split([1, 2], 1), *x.unbind(1), x.diagonal(1, 2, 1))
    yield from (*x.unsafe_split(3, 2), *x.unsafe_split_with_sizes([1, 2], 1))
    yield from (torch.cat([x, torch.empty(0), integers(3, 2, 1, 4)], -2), torch.stack([x, x], -1))
    yield from (x.unfold(2, 2, 1), x.unfold(1, 2, 2), floats().unfold(0, 1, 1))
    yield x.slice_scatter(floats(2, 3, 2), 2, 1, None, 2)
    yield x.slice_scatter(floats(2, 3, 4), 1)
    yield x.select_scatter(floats(2, 4), 1, -1)
    yield x.diagonal_scatter(floats(3, 1), -1, 0, 2)
    yield from (F.unfold(floats(2, 3, 5, 6), 2, 2, 1), F.fold(floats(2, 8, 12), (4, 5), 2))
    yield F.pixel_shuffle(floats(1, 8, 2, 3), 2)
    aten.copy(x.detach(), integers(5, 4)), aten.lift_fresh_copy(x.detach()), x.detach()


def strided():
    for x in floats(4, 6), floats(6, 4).t():
        yield x.as_strided((3, 8), (1, 3))  # all of it
        yield x.as_strided((2, 4), (4, 1), 5)  # a part
        yield x.as_strided((2, 3, 4), (8, 4, 1), 4)  # rows that overlap
        yield x.as_strided((3, 3), (5, 2), 1)
        for size, stride, offset in ((3, 8), (1, 3), 0), ((2, 4), (1, 2), 5), ((3, 2), (5, 2), 1):
            aten.as_strided_scatter(x.detach(), torch.randn(size), size, stride, offset)


def padding():
    yield from (F.pad(floats(2, 3), (2, -1, 0, 1), value=1.5), F.pad(mask(3), (1, 1), value=True))
    for mode in ("reflect", "replicate"):
        for rank in (1, 2, 3):
            yield F.pad(floats(2, 2, *[4] * rank), (2, 1, -1, 3, 0, 1)[: 2 * rank], mode)


def indexing():
    x, rows, places = floats(4, 3, 5), integers(4, 6), integers(3, 4, 2, 5)
    yield from (x[rows - 4], x[:, places], x[rows[:, None], :, rows], x[:, rows % 3, rows])
    yield from (x[mask(4, 3)], x[:, :, mask(5)], x.masked_select(mask(5)), x[rows[:0]])
    yield from (x.index_select(2, rows), x.gather(1, places), aten._unsafe_index(x, [None, places]))
    distinct = torch.tensor([2, 0])
    yield x.index_add(2, rows, floats(4, 3, 6), alpha=2)
    yield x.index_copy(1, distinct, floats(4, 2, 5))
    yield from (x.index_fill(1, distinct - 3, 2.0), x.index_fill(1, distinct, floats()))
    yield x.index_put([distinct], floats(2, 1, 5))
    yield aten._unsafe_index_put(x, [None, rows % 3], floats(6, 5), True)
    yield from (x.index_put([mask(4, 3)], floats(5), adds) for adds in (False, True))
    yield x.index_put([torch.tensor([True, False, True, False])], floats(2, 3, 5))
    yield x.masked_scatter(mask(3, 5), floats(70))
    yield from (x.scatter(1, places[:, :1], source) for source in (floats(4, 1, 5), 3.0))
    yield x.scatter_add(1, places, floats(4, 2, 5))
    for reduce in ("sum", "prod", "mean", "amax", "amin"):
        yield x.scatter_reduce(1, places, floats(4, 2, 5), reduce, include_self=reduce < "n")
    for reduce in ("add", "multiply"):
        x.detach().scatter(1, places, 2.0, reduce=reduce)
        x.detach().scatter(1, places, torch.randn(4, 2, 5), reduce=reduce)
    yield F.embedding(places, floats(3, 4), padding_idx=1)
    aten.embedding_dense_backward(torch.randn(6, 2), rows, 4, -1, True)
    mask(3, 4).nonzero(), torch.repeat_interleave(rows)


def reductions():
    x = floats(3, 4, 5)
    for function in named("sum mean amax amin logsumexp var std"):
        yield from (function(x, [0, 2]), function(x, [-1], keepdim=True))
    for function in named("sum mean prod max min"):
        yield from (function(x), function(floats()))
    for function in named("max min sort cumsum cumprod prod argmax argmin"):
        function(special(), 0)
        yield function(x, 1)
    for function in named("all any"):
        function(mask(3, 2)), function(integers(2, 3, 2), 1), function(mask(3, 2), [0, 1], True)
    yield from (torch.linalg.vector_norm(x, order, 1) for order in (2, 1, 3, inf))
    yield from (*torch.var_mean(x, 1, correction=0), floats(0, 3).sum(0), x.topk(2, 1, False)[0])
    yield from (torch.cdist(x, floats(3, 2, 5), order) for order in (1, 2, 3, inf))
    mask(5).sum(), mask(5).cumsum(0), integers(3, 20).sort(descending=True, stable=True)
    aten.sum.default(integers(5, 3), dtype=torch.float32)
    torch.histc(torch.cat([special(), torch.arange(8.0)]), 8, 0, 7)
    edges = torch.tensor([-2.5, 0, 1, 3])
    torch.bucketize(special(), edges), torch.bucketize(special(), edges, right=True)
    torch.searchsorted(torch.randn(2, 5).sort()[0], torch.randn(2, 3), side="right")
    torch.searchsorted(edges.flip(0), special(), sorter=torch.arange(4).flip(0), out_int32=True)


def products():
    yield from (floats(2, 3) @ floats(3, 4), floats(2, 2, 3) @ floats(2, 3, 4))
    yield from (floats(2, 3) @ floats(3), floats(3) @ floats(3), floats(2, 0) @ floats(0, 3))
    yield torch.addmm(floats(4), floats(2, 3), floats(3, 4), beta=0.5, alpha=2)
    yield torch.addmv(torch.tensor(nan), floats(2, 3), floats(3), beta=0)
    yield torch.addbmm(floats(4), floats(2, 2, 3), floats(2, 3, 4))
    yield torch.baddbmm(floats(1), floats(2, 2, 3), floats(2, 3, 4))
    ends = torch.tensor([8, 8, 28, 40], dtype=torch.int32)
    yield from (
        F.grouped_mm(floats(40, 8), w, offs=ends) for w in (floats(4, 8, 12), floats(4, 12, 8).mT)
    )
    yield F.conv1d(floats(2, 4, 9), floats(6, 2, 3), floats(6), 2, 1, 2, 2)
    yield F.conv_transpose2d(floats(2, 4, 3, 4), floats(4, 3, 3, 2), floats(3), 2, 1, 1)


def norms():
    x, weight, bias, mean, variance = floats(3, 4, 5), floats(4), floats(4), *torch.rand(2, 4)
    yield aten._native_batch_norm_legit(x, weight, None, True, 0.1, 1e-5)[0]
    yield aten._native_batch_norm_legit_functional(
        x, weight, bias, mean, variance, True, 0.1, 1e-5
    )[0]
    yield aten._native_batch_norm_legit_no_training(x, None, bias, mean, variance, 0.1, 1e-5)[0]
    F.layer_norm(x, (4, 5), floats(4, 5)), F.group_norm(x, 2, weight, bias)
    yield from (
        torch._weight_norm(x, floats(3, 1, 1), 0),
        torch._weight_norm(x, floats(1, 1, 5), 2),
    )


def pools():
    for rank in (2, 3):
        for x in floats(2, 3, *[7] * rank), floats(3, *[6] * rank):

            def pool(name, *arguments, x=x, rank=rank):
                return getattr(F, f"{name}{rank}d")(x, *arguments)

            yield from (
                pool("avg_pool", 3, 2, 1, True, False),
                pool("avg_pool", 2, 2, 0, True, True, 3),
            )
            yield from (pool("adaptive_avg_pool", 3), pool("adaptive_max_pool", 3))
            maxima, places = pool("max_pool", 3, 1, 0, 1, False, True)
            yield pool("max_unpool", places, 3, 1, x=maxima.detach().requires_grad_())


def losses():
    for shape in (5,), (6, 5), (2, 5, 3, 4):
        for weight in None, torch.rand(5):
            for reduction in ("none", "mean", "sum"):
                labels = integers(5, *shape[: len(shape) > 1], *shape[2:])
                ignored = 2 if labels.ndim else -100
                yield F.nll_loss(floats(*shape), labels, weight, None, ignored, None, reduction)
    yield F.nll_loss(floats(2, 3), torch.tensor([-100, -100]))
    for reduction in ("none", "mean", "sum"):
        yield F.binary_cross_entropy(positive(4), torch.rand(4), torch.rand(4), reduction=reduction)
    for loss in F.mse_loss, F.smooth_l1_loss, F.huber_loss, F.binary_cross_entropy_with_logits:
        yield loss(floats(9), torch.rand(9))


def sampling():
    for padding_mode in ("zeros", "border", "reflection"):
        for mode, aligns in ("bilinear", False), ("nearest", True), ("bicubic", True):
            yield F.grid_sample(floats(2, 3, 4, 5), floats(2, 3, 2, 2), mode, padding_mode, aligns)
    yield F.grid_sample(floats(1, 2, 3, 4, 5), floats(1, 2, 2, 2, 3), align_corners=False)


@torch.no_grad()
def transformer():
    x, hidden = torch.randn(2, 5, 8), torch.arange(5) > torch.tensor([[4], [2]])
    for norm_first, activation in (False, "relu"), (True, "gelu"):
        options = {"activation": activation, "batch_first": True, "norm_first": norm_first}
        layer = torch.nn.TransformerEncoderLayer(8, 2, 12, **options).eval()
        for weight in layer.parameters():
            weight.copy_(torch.randn(weight.shape) / 3)
        layer(x), layer(x, src_key_padding_mask=hidden)
        layer.self_attn(x, x, x, hidden, average_attn_weights=norm_first)
        layer.self_attn(x, x, x, need_weights=False, attn_mask=torch.ones(5, 5).triu(1).bool())
    yield from ()


FAMILIES = [
    unary,
    binary,
    activations,
    creation,
    movement,
    strided,
    padding,
    indexing,
    reductions,
    products,
    norms,
    pools,
    losses,
    sampling,
    transformer,
]

_x = torch.empty(200, 100)
_probabilities = torch.full((200, 100), 0.3)
# For each random operator, its arguments, and the mean and the deviation of what it draws.
DRAWS = {
    aten.rand.default: ((_x.shape,), 0.5, 12**-0.5),
    aten.rand_like.default: ((_x,), 0.5, 12**-0.5),
    aten.uniform.default: ((_x, -1, 5), 2, 3**0.5),
    aten.randn.default: ((_x.shape,), 0, 1),
    aten.randn_like.default: ((_x,), 0, 1),
    aten.normal_functional.default: ((_x, 1, 2), 1, 2),
    aten.normal.float_float: ((1, 2, _x.shape), 1, 2),
    aten.normal.Tensor_float: ((_probabilities, 2), 0.3, 2),
    aten.exponential.default: ((_x, 2), 0.5, 0.5),
    aten.randint.default: ((2, _x.shape), 0.5, 0.5),
    aten.randint.low: ((3, 5, _x.shape), 3.5, 0.5),
    aten.randint_like.default: ((_x, 2), 0.5, 0.5),
    aten.randint_like.low_dtype: ((_x, 3, 5), 3.5, 0.5),
    aten.randperm.default: ((100,), 49.5, 28.87),
    aten.bernoulli.default: ((_probabilities,), 0.3, 0.21**0.5),
    aten.bernoulli.p: ((_x, 0.3), 0.3, 0.21**0.5),
    aten.bernoulli.Tensor: ((_x, _probabilities[0]), 0.3, 0.21**0.5),
    aten.multinomial.default: ((torch.tensor([7.0, 3.0]), 20000, True), 0.3, 0.21**0.5),
    aten.native_dropout.default: ((torch.ones(20000), 0.2, True), 1, 0.5),
}

# For each operator that resizes, its rank and whether it takes `align_corners`.
RESIZES = {
    **{f"upsample_nearest{rank}d": (rank, False) for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": (rank, False) for rank in (1, 2, 3)},
    "upsample_linear1d": (1, True),
    "upsample_bilinear2d": (2, True),
    "upsample_trilinear3d": (3, True),
    "upsample_bicubic2d": (2, True),
    "_upsample_bilinear2d_aa": (2, True),
    "_upsample_bicubic2d_aa": (2, True),
}
