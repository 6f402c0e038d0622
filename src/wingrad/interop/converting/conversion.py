"""The steps of `from_torch`.

1. `exporting.py` has torch.export trace the model, in training and in eval mode.
2. `decomposing.py` spells out all but the whole layers in the table's operators.
3. `translation.py` makes a `Body` of each graph, and `assumptions.py` finds the sizes it serves.
4. `modes.py` compares the two, to learn which layers can have a mode of their own.
5. `mirroring.py` copies the model's tree and tensors into a `ConvertedModule`, which runs them.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from wingrad.core.mode import recording
from wingrad.errors import ArgumentError, GraphError
from wingrad.interop.converting.body import Body, Modes
from wingrad.interop.converting.decomposing import decompose
from wingrad.interop.converting.exporting import export, preserved, with_free_sizes
from wingrad.interop.converting.mirroring import mirror
from wingrad.interop.converting.modes import joined
from wingrad.interop.converting.module import ConvertedModule, Traces, dtype_of_weights
from wingrad.interop.converting.translation import translate

Inputs = dict[str, Any]


def convert(model: torch.nn.Module, example_inputs: Any) -> ConvertedModule:
    model = getattr(model, "_orig_mod", model)  # of `torch.compile`
    inputs, by_position = _named(model, example_inputs)
    given, both = _modes_of(model), {mode: _modes_of(model, mode) for mode in (False, True)}
    conversion = _Conversion(model, by_position, given, both)
    with recording(None):
        module = ConvertedModule(type(model).__name__)
        mirror(model, module)
        conversion.cover(inputs)
    for mode, error in conversion.failures.items():
        name = "training" if mode else "eval"
        warnings.warn(f"the module cannot run in {name} mode: {error}", stacklevel=3)
    module._traces = Traces(conversion.bodies, both, conversion.failures, dtype_of_weights(module))
    return module


class _Conversion:
    def __init__(
        self, model: torch.nn.Module, by_position: int, given: Modes, both: dict[bool, Modes]
    ) -> None:
        self._model, self._by_position, self._given, self._both = model, by_position, given, both
        self.bodies: list[Body] = []
        self.failures: dict[bool, str] = {}

    def cover(self, inputs: Inputs) -> None:
        """Add bodies for any batch. PyTorch often traces a batch of one in another way."""
        batch = next((x.shape[0] for x in _tensors(inputs) if x.ndim), 0)
        if batch == 1:
            self._add(_with_batch(inputs, 1, 2))
        errors = self._add(inputs)
        # A batch norm may refuse to train on the example, and yet on no larger batch.
        for mode, error in errors.items():
            if not any(body.serves(self._both[mode]) for body in self.bodies):
                if mode == self._model.training:
                    raise error
                self.failures[mode] = str(error)
        if batch > 1 and self._has_free_batch():
            self._add(_with_batch(inputs, batch, 1))

    def _has_free_batch(self) -> bool:
        return any(isinstance(size, str) for x in self.bodies[0].ports for size in x.shape[:1])

    def _serves(self, inputs: Inputs, modes: Modes) -> bool:
        shapes = [tuple(x.shape) for x in _tensors(inputs)]
        return any(body.serves(modes) and not body.guards.fault(shapes) for body in self.bodies)

    def _add(self, inputs: Inputs) -> dict[bool, GraphError]:
        """Trace each mode in which no body takes these inputs yet. Returns the errors."""
        found, errors = {}, {}
        for mode, modes in self._both.items():
            if mode not in self.failures and not self._serves(inputs, modes):
                try:
                    found[mode] = self._body(inputs, modes)
                except GraphError as error:
                    errors[mode] = error
        if len(found) == 2:
            layers = self._model.named_modules()
            leaves = {name for name, layer in layers if not any(True for _ in layer.children())}
            found[False], found[True] = joined(found[False], found[True], leaves)
        self.bodies += found.values()
        if self._model.training in found and not self._serves(inputs, self._given):
            self.bodies.append(self._body(inputs, self._given))
        return errors

    def _body(self, inputs: Inputs, modes: Modes) -> Body:
        with preserved(self._model), with_free_sizes():
            for name, layer in self._model.named_modules():
                layer.training = modes[name]
            exported = export(self._model, inputs, self._by_position)
            return translate(exported, decompose(exported))


def _modes_of(model: torch.nn.Module, mode: bool | None = None) -> Modes:
    """Each layer's, now or after `train(mode)`, which a model may have given more to do."""
    with preserved(model):
        if mode is not None:
            model.train(mode)
        return {name: layer.training for name, layer in model.named_modules()}


def _named(model: torch.nn.Module, examples: Any) -> tuple[Inputs, int]:
    """The arguments in the order of `forward`, and how many of them go by position."""
    args = () if isinstance(examples, Mapping) else examples
    args = args if type(args) is tuple else (args,)
    kwargs = dict(examples) if isinstance(examples, Mapping) else {}
    signature = inspect.signature(model.forward)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(
            f"the example inputs do not fit {type(model).__name__}.forward: {error}; give a "
            "tensor, a tuple of arguments or a dict of them by name"
        ) from None
    inputs: Inputs = {}
    for name, value in bound.arguments.items():
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            inputs |= {f"{name}_{number}": each for number, each in enumerate(value)}
        else:
            inputs |= value if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
    arrays = [x for x in tree_leaves(inputs) if hasattr(x, "__dlpack__")]
    if not arrays:
        raise ArgumentError("the example inputs hold no tensor")
    return tree_map_only(tuple(set(map(type, arrays))), _own_copy, inputs), len(args)


def _own_copy(example: Any) -> torch.Tensor:
    """An example that is passed twice stands for two inputs, and its strides mean nothing."""
    if not isinstance(example, torch.Tensor):
        example = torch.from_numpy(np.array(example))
    with torch.inference_mode(False):
        return example.detach().clone(memory_format=torch.contiguous_format)


def _tensors(inputs: Inputs) -> list[torch.Tensor]:
    return [x for x in tree_leaves(inputs) if isinstance(x, torch.Tensor)]


def _with_batch(inputs: Inputs, old: int, new: int) -> Inputs:
    def resized(x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x[:1]] * new) if x.ndim and len(x) == old else x

    return tree_map_only(torch.Tensor, resized, inputs)  # type: ignore[no-any-return]
