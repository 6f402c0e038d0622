"""Names that models only mention. Each case runs in both libraries, and must give the same."""

import copy
import importlib
import inspect
import pickle

import numpy as np
import pytest
import torch

import wingrad as wg

FLOATS, INTEGERS = ("float16", "bfloat16", "float32", "float64"), ("uint8", "int16", "int64")


def plain(value):
    if isinstance(value, torch.Tensor | wg.Tensor):
        return str(value.dtype).rpartition(".")[2], tuple(value.shape), value.tolist()
    return [*map(plain, value)] if isinstance(value, tuple | list) else value


def grid(m, *shape):
    return m.arange(float(np.prod(shape))).reshape(shape)


def sizes(m):
    shape = grid(m, 2, 3, 4).shape
    derived = shape[1:], shape[:1] + (4,), (4,) + shape, shape * 2  # noqa: RUF005
    is_size = [isinstance(each, m.Size) for each in (shape, *derived, grid(m, 2).size(), (2,))]
    return is_size, shape.numel(), shape[:-1].numel(), shape == m.Size([2, 3, 4]), m.zeros(shape)


def limits(m):
    floats = [m.finfo(getattr(m, name)) for name in FLOATS] + [m.finfo()]
    return [(f.bits, f.eps, f.max, f.min, f.tiny, f"{f.resolution:g}", f.dtype) for f in floats], [
        (i.bits, i.min, i.max) for i in (m.iinfo(getattr(m, name)) for name in INTEGERS)
    ]


def constructors(m):
    x, kinds = m.tensor([1, 2]), (m.LongTensor, m.FloatTensor, m.Tensor)
    from_sizes = m.Tensor(2, 3), m.Tensor(), m.IntTensor(3), m.Tensor(m.Size([4])), x.new(1, 2)
    return (
        [m.Tensor([1, 2]), m.LongTensor([[1.5]]), m.BoolTensor([0, 2]), m.Tensor((4,)), x.new([3])],
        [m.FloatTensor(np.arange(2.0)), m.nn.Parameter(), m.scalar_tensor(2)],
        [each.zero_() for each in from_sizes],
        [isinstance(each, kind) for each in (x, x.float(), 1) for kind in kinds],
    )


def types(m):
    x = m.tensor([1.5])
    targets = m.long, m.DoubleTensor, "torch.IntTensor", x.bool().type()
    return x.type(), x.byte().type(), [*map(x.type, targets)], x.to(int), x.to(m.half, False, True)


def formats(m):
    x, named = grid(m, 2, 3, 4, 5), (m.contiguous_format, m.channels_last)
    last = x.contiguous(memory_format=m.channels_last)
    made = [
        *(x, last, last * 2, x.transpose(0, 1), last.clone(), last.contiguous(), last[:, 1:]),
        *(y.to(memory_format=f) for y in (x, last) for f in named),
        *(y.clone(memory_format=f) for y in (x, last) for f in named),
        *(m.zeros_like(last, memory_format=f) for f in (*named, m.preserve_format)),
        m.empty(2, 3, 4, 5, memory_format=m.channels_last).zero_(),
    ]
    return [(y, y.stride(), [y.is_contiguous(memory_format=f) for f in named]) for y in made]


def keywords(m):
    x, out, pair = grid(m, 2, 3), m.empty(0), (m.zeros(2), m.zeros(2, dtype=m.long))
    return [
        *(x.sum(axis=1, keepdims=True), m.mean(x, axis=0), m.cat([x, x], axis=1), x.max(axis=1)),
        *(m.stack([x, x], axis=-1), x.unsqueeze(axis=0), x.cumsum(axis=1), m.diff(x, axis=0)),
        *(m.add(x, 1, out=out) is out, out, m.max(x, 1, out=pair).values is pair[0], pair),
        m.linspace(0, 0.1, 2, out=m.empty(2, dtype=m.float64)).tolist(),
        m.ones(2, out=m.empty(2, dtype=m.long)),
        m.zeros(2, layout=m.strided, pin_memory=False),
    ]


def descriptions(m):
    x = grid(m, 2, 3)
    return [
        *(x.nelement(), x.ndimension(), x.nbytes, x.itemsize, x.get_device(), m.numel(x)),
        *(x.is_meta, x.is_sparse, x.is_cpu, x.layout == m.strided, x.dtype == m.bfloat16),
        *(isinstance(x.device, m.device), x.device == m.device("meta"), x.dtype.is_signed),
        *(m.get_default_dtype() == m.float32, m.can_cast(m.float, m.int), (m.device | None) != 0),
    ]


def scripting(m):
    def double(x: m.LongTensor | None) -> m.jit.Final[int]:
        return m.jit.annotate(int, x) * 2

    assert m.jit.annotations.List[int]
    marks = m.jit.unused, m.jit.ignore, m.jit.ignore(), m.jit.export, m.compiler.disable
    asked = m.jit.is_scripting, m.jit.is_tracing, m.compiler.is_compiling, m.compiler.is_exporting
    with pytest.raises(AssertionError, match="too small"):
        m._assert(m.tensor(1) > 2, "too small")
    return [mark(double)(2) for mark in marks], [ask() for ask in asked]


def switches(m):
    w, seen = m.ones(1, requires_grad=True), []

    @m.no_grad
    def bare():
        return (w * 2).requires_grad

    @m.no_grad()
    def items():
        seen.append((yield m.is_grad_enabled()))
        yield m.is_grad_enabled()

    generator = items()
    seen += [next(generator), m.is_grad_enabled(), generator.send("sent")]
    with m.inference_mode(False), m.random.fork_rng(devices=[]):
        first = m.rand(2)
    return bare(), seen, m.equal(first, m.rand(2)), (w * 2).detach_().requires_grad


def dirty(m):
    class Twice(m.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x.mul_(2))
            return x

        @staticmethod
        @m.autograd.function.once_differentiable
        def backward(ctx, grad):
            return grad * 5

    x = m.autograd.Variable(m.ones(2), requires_grad=True)
    is_same = Twice.apply(h := x * 3) is h
    h.sum().backward()
    return is_same, h, x.grad


@pytest.mark.parametrize(
    "case",
    [
        sizes,
        limits,
        constructors,
        types,
        formats,
        keywords,
        descriptions,
        scripting,
        switches,
        dirty,
    ],
)
def test_it_means_what_it_means_in_pytorch(case):
    assert plain(case(wg)) == plain(case(torch))


def test_compile_is_function_and_takes_the_hints_of_pytorch():
    layer, x = wg.nn.Linear(2, 2), wg.ones(1, 2)
    assert wg.compile is wg.function and wg.compile(layer, disable=True) is layer
    assert wg.allclose(wg.compile(layer, mode="max-autotune", dynamic=True)(x), layer(x))
    with pytest.raises(wg.ArgumentError, match="no option 'ful'"):
        wg.compile(layer, ful=True)


def test_a_size_traces_like_a_tuple():
    traced = wg.function(lambda x: (x.new_ones(x.shape).view(x.shape[::-1]), x.shape[:1]))
    for rows in range(2, 8):
        ones, shape = traced(wg.zeros(rows, 3))
        assert (ones.shape, shape) == ((3, rows), (rows,))


def test_the_names_can_be_copied_and_pickled():
    for each in wg.device("cpu"), wg.device("cuda", 1), wg.bfloat16, wg.sum, wg.diag, wg.Size([2]):
        assert pickle.loads(pickle.dumps(each)) == copy.deepcopy(each) == each
    assert "dim" in inspect.signature(wg.cat).parameters


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.bfloat16(), "set_float32_matmul_precision"),
        (lambda x: wg.zeros(1, dtype=wg.bfloat16), "set_float32_matmul_precision"),
        (lambda x: x.to("meta"), "without values"),
        (lambda x: x.sum(dim=0, axis=0), "only one"),
        (lambda x: x.contiguous(memory_format=wg.channels_last), "needs 4 dimensions"),
        (lambda x: x.type("torch.Float"), "no tensor type"),
        (lambda x: wg.add(x, 1, out=wg.zeros(5)), "must have the shape"),
        (lambda x: wg.add(x.requires_grad_(), 1, out=wg.zeros(2)), "no gradient"),
        (lambda x: wg.set_default_dtype(wg.float64), "always float32"),
        (lambda x: wg.Tensor(1.5), "neither a size nor a sequence"),
    ],
)
def test_what_is_not_supported_says_why(call, message):
    with pytest.raises(wg.WingradError, match=message):
        call(wg.ones(2))


def test_tf32_can_be_allowed_in_the_way_of_pytorch():
    matmul = wg.backends.cuda.matmul
    matmul.allow_tf32 = True
    try:
        assert wg.get_float32_matmul_precision() == "high"
    finally:
        matmul.allow_tf32 = False
    assert wg.get_float32_matmul_precision() == "highest"


def test_the_choice_of_an_accelerator_follows_the_gpus():
    chosen = wg.accelerator.current_accelerator() if wg.accelerator.is_available() else "cpu"
    assert wg.ones(1).to(chosen).is_cuda == wg.cuda.is_available()
    assert importlib.import_module("wingrad.backends.cudnn").version() is None


@pytest.mark.parametrize("m", [torch, wg])
def test_gradcheck_finds_a_wrong_gradient(m):
    x, layer = m.randn(2, 3, dtype=m.double, requires_grad=True), m.nn.Linear(3, 2).double()
    before = x.tolist()
    assert m.autograd.gradcheck(lambda x, _, n: (layer(x).sin(), x**n), (x, layer.weight, 2))
    assert not m.autograd.gradcheck(lambda x: x * x.detach(), x, raise_exception=False)
    assert x.tolist() == before


@pytest.mark.parametrize("m", [torch, wg])
def test_assert_close_minds_values_shapes_dtypes_and_keys(m):
    x = m.ones(2)
    m.testing.assert_close({"a": [x, 1.0]}, {"a": [x + 1e-6, 1.0]})
    for other in [x + 1e-4], [x[:1]], [x.double()], [x, x], [x * float("nan")]:
        with pytest.raises(AssertionError):
            m.testing.assert_close([x], other)
