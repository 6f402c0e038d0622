"""Running torch.export, and learning what its graph does not say."""

from __future__ import annotations

import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch._guards import detect_fake_mode
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.fx.experimental import _config as shape_config
from torch.utils._pytree import tree_leaves

from wingrad.errors import GraphError
from wingrad.interop.aten.layers import RECURRENT
from wingrad.interop.aten.registry import aten
from wingrad.interop.converting.body import Modes

REMEDY = 'keep the model in PyTorch with torch.compile(model, backend="wingrad")'
_ATTENTION = aten.scaled_dot_product_attention.default
_CONVOLUTIONS = aten.conv1d.default, aten.conv2d.default, aten.conv3d.default
_CONTAINERS = list, dict, OrderedDict, defaultdict
_KEYS = torch._C.DispatchKey.CompositeImplicitAutograd, torch._C.DispatchKey.Autograd


class Exported(NamedTuple):
    program: ExportedProgram
    model: torch.nn.Module
    inputs: dict[str, Any]
    modes: Modes  # of the layers whose `training` was read
    custom_backward: tuple[str, ...]  # the `autograd.Function`s, of which only `forward` is traced
    idle_backward: tuple[str, ...]  # those that no gradient passes, as their inputs are frozen


def export(model: torch.nn.Module, inputs: dict[str, Any], by_position: int) -> Exported:
    """The first so many inputs are passed by position."""
    args, kwargs = tuple(inputs.values())[:by_position], dict([*inputs.items()][by_position:])
    sizes = ShapesCollection()
    for x in tree_leaves(inputs):
        if isinstance(x, torch.Tensor):
            sizes[x] = [Dim.AUTO] * x.ndim
    custom: set[str] = set()
    hook = model.register_forward_hook(lambda *call: custom.update(_custom_functions(call[-1])))
    try:
        with (
            hook,
            _watching_modes() as read,
            _watching_autograd(custom) as called,
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", r"The tensor attributes? \S*_flat_weights")
            program = torch.export.export(model, args, kwargs, dynamic_shapes=sizes, strict=False)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        mode = "training mode (call eval() first if that is all you need)"
        raise GraphError(
            f"torch.export cannot trace {type(model).__name__} in "
            f"{mode if model.training else 'eval mode'}: {type(error).__name__}: {cause}\n"
            f"Change that, or {REMEDY}"
        ) from error
    modes = {name: layer.training for name, layer in model.named_modules() if id(layer) in read}
    return Exported(program, model, inputs, modes, (*sorted(custom),), (*sorted(called - custom),))


@contextmanager
def preserved(model: torch.nn.Module) -> Iterator[None]:
    """Undo what the block stores in the layers, and what it draws from PyTorch's generator."""
    containers = [(each, each.copy()) for each in _containers_in([*map(vars, model.modules())])]
    trained = [(each, each.requires_grad) for each in model.parameters()]
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for present, former in containers:
            present.clear()
            (present.extend if isinstance(present, list) else present.update)(former)
        for parameter, requires_grad in trained:
            parameter.requires_grad = requires_grad


def _containers_in(pending: list[Any]) -> list[Any]:
    """The plain lists and dicts at any depth, where a cache would keep a fake tensor."""
    found: dict[int, Any] = {}
    while pending:
        if type(each := pending.pop()) in _CONTAINERS and id(each) not in found:
            found[id(each)] = each
            pending += each.values() if isinstance(each, dict) else each
    return [*found.values()]


@contextmanager
def with_free_sizes() -> Iterator[None]:
    """While tracing, no size is fixed by being 1, by a recurrent loop or by a choice of strides."""
    with ExitStack() as stack:
        # The graph shows where the model turns gradients off only if they are on around it.
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(shape_config.patch(backed_size_oblivious=True))
        kernels: dict[Any, Any] = dict.fromkeys(RECURRENT, _shaped_like)
        kernels |= {each: partial(_convolved, each) for each in _CONVOLUTIONS}
        kernels[_ATTENTION] = _attended
        for operator, kernel in kernels.items():
            stack.callback(operator._dispatch_cache.clear)
            stack.enter_context(patch.dict(operator.py_kernels, dict.fromkeys(_KEYS, kernel)))
            operator._dispatch_cache.clear()
        yield


def _attended(*args: Any, **kwargs: Any) -> Any:
    """As without dropout, which would give other strides, and so the two modes other graphs."""
    args = (*args[:4], 0.0, *args[5:]) if args[4:] else args
    return _ATTENTION._op_dk(_KEYS[0], *args, **kwargs)


def _convolved(operator: Any, x: torch.Tensor, weight: torch.Tensor, *settings: Any) -> Any:
    """Without the guards on every size that PyTorch takes to choose the result's strides."""
    groups = settings[4] if settings[4:] else 1
    torch._check(x.shape[1 - weight.ndim] == weight.shape[1] * groups)
    fake_mode = detect_fake_mode([x, weight])
    with fake_mode.shape_env.suppress_guards() if fake_mode else nullcontext():
        return operator._op_dk(_KEYS[0], x, weight, *settings)


def _shaped_like(
    x: torch.Tensor, state: Any, weights: Sequence[torch.Tensor], *settings: Any
) -> tuple[torch.Tensor, ...]:
    """Fake results of a recurrent layer, which autograd links to its inputs."""
    states, bidirectional = tree_leaves(state), settings[-2]
    link = sum(each.sum() for each in (x, *states, *weights))
    shape = (*x.shape[:2], states[0].shape[2] * (1 + bidirectional))
    return x.new_empty(shape) + link, *(each + link for each in states)


@contextmanager
def _watching_modes() -> Iterator[set[int]]:
    """The ids of the layers whose `training` is read in the block."""
    read: set[int] = set()

    def get(layer: torch.nn.Module) -> Any:
        read.add(id(layer))
        return vars(layer)["training"]

    watched = property(get, lambda layer, mode: vars(layer).update(training=mode))
    with patch.object(torch.nn.Module, "training", watched, create=True):
        yield read


@contextmanager
def _watching_autograd(custom: set[str]) -> Iterator[set[str]]:
    """The `autograd.Function`s that run with gradients on. A tensor's hook joins `custom`."""
    called: set[str] = set()

    def begin(context: Any) -> None:
        if torch.is_grad_enabled():
            called.add(context._forward_cls.__name__)

    def register_hook(x: torch.Tensor, hook: Any, usual: Any = torch.Tensor.register_hook) -> Any:
        custom.add("a tensor's hook")
        return usual(x, hook)

    # Not `apply`, which a model often holds already bound. Each call makes a context.
    with (
        patch.object(torch.autograd.function.BackwardCFunction, "__init__", begin),
        patch.object(torch.Tensor, "register_hook", register_hook),
    ):
        yield called


def _custom_functions(outputs: Any) -> Iterator[str]:
    pending: list[Any] = [getattr(y, "grad_fn", None) for y in tree_leaves(outputs)]
    seen: set[Any] = {None}
    while pending:
        if (step := pending.pop()) not in seen:
            seen.add(step)
            pending += [earlier for earlier, _ in step.next_functions]
            if isinstance(step, torch.autograd.function.BackwardCFunction):
                yield step._forward_cls.__name__
