"""Wingrad: deep learning on Winograd convolution."""

# ruff: noqa: F401

from importlib import import_module
from inspect import ismodule
from math import e, inf, nan, pi
from typing import TYPE_CHECKING, Any

from wingrad import autograd, ops, pytorch  # `ops` gives Tensor its methods
from wingrad.autograd.functional import gradient_function as grad
from wingrad.core.device import Device as device  # noqa: N813
from wingrad.core.dtype import DType as dtype  # noqa: N813
from wingrad.core.dtype import (
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    uint8,
    uint16,
    uint32,
    uint64,
)
from wingrad.core.dtype import bool_ as bool
from wingrad.core.formats import Layout as layout  # noqa: N813
from wingrad.core.formats import MemoryFormat as memory_format  # noqa: N813
from wingrad.core.keywords import publish
from wingrad.core.mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from wingrad.core.precision import (
    conv_algorithm,
    get_float32_matmul_precision,
    set_float32_matmul_precision,
)
from wingrad.core.size import Size
from wingrad.core.tensor import Tensor
from wingrad.errors import (
    ArgumentError,
    AutogradError,
    DeviceError,
    DistributedError,
    DTypeError,
    FileError,
    GraphError,
    IndexingError,
    MissingDependencyError,
    ShapeError,
    TrainingError,
    WingradError,
    WriteError,
)
from wingrad.ops.activations import log_softmax, relu, sigmoid, softmax, tanh
from wingrad.ops.cast import clone
from wingrad.ops.creation import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    tensor,
    zeros,
    zeros_like,
)
from wingrad.ops.einsum import einsum
from wingrad.ops.elementwise import (
    add,
    addcdiv,
    addcmul,
    atan2,
    clamp,
    clamp_max,
    clamp_min,
    div,
    floor_divide,
    fmod,
    lerp,
    masked_fill,
    maximum,
    minimum,
    mul,
    nan_to_num,
    pow,
    remainder,
    sub,
    true_divide,
    where,
)
from wingrad.ops.exchange import as_tensor, from_dlpack, from_numpy, is_tensor
from wingrad.ops.gathering import (
    gather,
    index_add,
    index_select,
    repeat_interleave,
    scatter,
    scatter_add,
    scatter_reduce,
    take_along_dim,
)
from wingrad.ops.generator import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)
from wingrad.ops.indexing import index_put, masked_select, nonzero
from wingrad.ops.joining import cat, chunk, roll, split, stack, unbind
from wingrad.ops.linalg import bmm, dot, matmul, mm, outer, tril, triu
from wingrad.ops.logic import (
    allclose,
    bitwise_and,
    bitwise_left_shift,
    bitwise_not,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    eq,
    equal,
    ge,
    gt,
    isclose,
    isfinite,
    isinf,
    isnan,
    le,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    lt,
    ne,
)
from wingrad.ops.movement import (
    broadcast_to,
    diagonal,
    flatten,
    movedim,
    permute,
    pixel_shuffle,
    pixel_unshuffle,
    reshape,
    squeeze,
    t,
    tile,
    transpose,
    unflatten,
    unsqueeze,
)
from wingrad.ops.promotion import result_type
from wingrad.ops.random import (
    bernoulli,
    multinomial,
    normal,
    rand,
    rand_like,
    randint,
    randint_like,
    randn,
    randn_like,
    randperm,
)
from wingrad.ops.reductions import (
    all,
    amax,
    amin,
    any,
    argmax,
    argmin,
    count_nonzero,
    logsumexp,
    max,
    mean,
    min,
    norm,
    prod,
    std,
    sum,
    var,
)
from wingrad.ops.scans import cumprod, cumsum
from wingrad.ops.slicing import flip, narrow, select
from wingrad.ops.sorting import argsort, sort, topk
from wingrad.ops.unary import (
    abs,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    ceil,
    cos,
    cosh,
    erf,
    exp,
    expm1,
    floor,
    frac,
    log,
    log1p,
    log2,
    log10,
    neg,
    reciprocal,
    round,
    rsqrt,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    tan,
    trunc,
)

if TYPE_CHECKING:
    from wingrad import (
        cuda,
        data,
        distribute,
        interop,
        io,
        models,
        nn,
        onnx,
        optim,
        plan,
        profiler,
        train,
    )
    from wingrad.backends.cpu.runtime import get_num_threads, set_num_threads
    from wingrad.compositions import *
    from wingrad.graph import (
        Graph,
        Session,
        Variable,
        cond,
        constant,
        function,
        gradients,
        identity,
        name_scope,
        placeholder,
        while_loop,
    )
    from wingrad.io import load, save
    from wingrad.quantization import quantize
    from wingrad.train import Trainer

__version__ = "0.1.0"

half, float, double = float16, float32, float64
short, int, long = int16, int32, int64
clip, concat = clamp, cat
newaxis = None
contiguous_format, channels_last, channels_last_3d, preserve_format = memory_format
legacy_contiguous_format, strided = contiguous_format, layout.strided

# These are imported on first use, so that `import wingrad` stays quick.
_LAZY_PACKAGES = (
    "accelerator", "amp", "ao", "backends", "compiler", "cuda", "data", "distribute", "distributed",
    "distributions", "fft", "fx", "interop", "io", "jit", "linalg", "models", "nn", "onnx", "optim",
    "plan", "profiler", "random", "signal", "special", "testing", "train", "utils",
)  # fmt: skip
_LAZY_NAMES = {
    name: home
    for home, names in {
        "amp": "GradScaler autocast get_autocast_dtype is_autocast_enabled",
        "backends.cpu.runtime": "get_num_threads set_num_threads",
        "compositions": "ComplexTensor",
        "compiler": "_assert _check",
        "graph": "Graph Session Variable compile cond constant function gradients identity "
        "name_scope placeholder while_loop",
        "io": "load save",
        "nn.functional": "adaptive_avg_pool1d avg_pool1d bilinear celu channel_shuffle conv1d "
        "conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d cosine_similarity "
        "hardshrink max_pool1d max_pool2d max_pool3d pairwise_distance pdist prelu relu_ rms_norm "
        "selu threshold",
        "nn.functional.twins": "batch_norm dropout embedding group_norm instance_norm layer_norm",
        "quantization": "quantize",
        "train": "Trainer",
    }.items()
    for name in names.split()
}


def _load_compositions() -> list[str]:
    found = vars(import_module("wingrad.compositions")).copy()
    found = {name: x for name, x in found.items() if name[0] != "_" and not ismodule(x)}
    ready = {**found, "__name__": __name__}
    publish(ready, [*found])
    globals().update(ready | globals())
    return [*found]


def __getattr__(name: str) -> Any:
    if name in _LAZY_NAMES:
        return getattr(import_module(f"wingrad.{_LAZY_NAMES[name]}"), name)
    if name == "__all__":
        lazy = [*_LAZY_PACKAGES, *_LAZY_NAMES, *_load_compositions()]
        return sorted({each for each in (*_EAGER, *lazy) if each[0] != "_"})
    is_composed = name in pytorch.names_in("torch") and name not in _LAZY_PACKAGES
    if is_composed and name in _load_compositions():
        return globals()[name]
    return pytorch.member(__name__, name)


def __dir__() -> list[str]:
    return __getattr__("__all__")  # type: ignore[no-any-return]


# fmt: off
_EAGER = [
    "Size", "bfloat16", "channels_last", "channels_last_3d", "contiguous_format", "e", "layout",
    "legacy_contiguous_format", "memory_format", "newaxis", "preserve_format", "strided",
    "ArgumentError",
    "AutogradError",
    "DTypeError",
    "DeviceError",
    "DistributedError",
    "FileError",
    "Generator",
    "Graph",
    "GraphError",
    "IndexingError",
    "MissingDependencyError",
    "Session",
    "ShapeError",
    "Tensor",
    "Trainer",
    "TrainingError",
    "Variable",
    "WingradError",
    "WriteError",
    "abs",
    "acos",
    "acosh",
    "add",
    "addcdiv",
    "addcmul",
    "all",
    "allclose",
    "amax",
    "amin",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "as_tensor",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "autograd",
    "bernoulli",
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "bmm",
    "bool",
    "broadcast_to",
    "cat",
    "ceil",
    "chunk",
    "clamp",
    "clamp_max",
    "clamp_min",
    "clip",
    "clone",
    "concat",
    "cond",
    "constant",
    "conv_algorithm",
    "cos",
    "cosh",
    "count_nonzero",
    "cuda",
    "cumprod",
    "cumsum",
    "data",
    "default_generator",
    "device",
    "diagonal",
    "distribute",
    "div",
    "dot",
    "double",
    "dtype",
    "einsum",
    "empty",
    "empty_like",
    "enable_grad",
    "eq",
    "equal",
    "erf",
    "exp",
    "expm1",
    "eye",
    "flatten",
    "flip",
    "float",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "fmod",
    "frac",
    "from_dlpack",
    "from_numpy",
    "full",
    "full_like",
    "function",
    "gather",
    "ge",
    "get_float32_matmul_precision",
    "get_num_threads",
    "get_rng_state",
    "grad",
    "gradients",
    "gt",
    "half",
    "identity",
    "index_add",
    "index_put",
    "index_select",
    "inf",
    "inference_mode",
    "initial_seed",
    "int",
    "int8",
    "int16",
    "int32",
    "int64",
    "interop",
    "io",
    "is_grad_enabled",
    "is_tensor",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "le",
    "lerp",
    "linspace",
    "load",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_softmax",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "long",
    "lt",
    "manual_seed",
    "masked_fill",
    "masked_select",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mm",
    "models",
    "movedim",
    "mul",
    "multinomial",
    "name_scope",
    "nan",
    "nan_to_num",
    "narrow",
    "ne",
    "neg",
    "nn",
    "no_grad",
    "nonzero",
    "norm",
    "normal",
    "ones",
    "ones_like",
    "onnx",
    "optim",
    "outer",
    "permute",
    "pi",
    "pixel_shuffle",
    "pixel_unshuffle",
    "placeholder",
    "plan",
    "pow",
    "prod",
    "profiler",
    "promote_types",
    "quantize",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
    "reciprocal",
    "relu",
    "remainder",
    "repeat_interleave",
    "reshape",
    "result_type",
    "roll",
    "round",
    "rsqrt",
    "save",
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "seed",
    "select",
    "set_float32_matmul_precision",
    "set_grad_enabled",
    "set_num_threads",
    "set_rng_state",
    "short",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "softmax",
    "sort",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "sub",
    "sum",
    "t",
    "take_along_dim",
    "tan",
    "tanh",
    "tensor",
    "tile",
    "topk",
    "train",
    "transpose",
    "tril",
    "triu",
    "true_divide",
    "trunc",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unbind",
    "unflatten",
    "unsqueeze",
    "var",
    "where",
    "while_loop",
    "zeros",
    "zeros_like",
]
# fmt: on
publish(
    globals(),
    [
        name
        for name in _EAGER
        if getattr(globals().get(name), "__module__", "").startswith("wingrad.ops")
    ],
)
