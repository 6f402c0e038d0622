"""The table of importers: for each ONNX operator, a function that computes it in Wingrad's ops.

An importer takes the node's inputs by position, with None for one that is left out, and its
attributes by keyword. An attribute that it does not name is not supported. It may also name:

    opset       the version of the operator set that gives the node its meaning
    outputs     how many outputs the node has

Lists of numbers arrive as tuples, tensors as arrays, and subgraphs as functions of their inputs.
It returns a tensor, or a tuple with one for each output; a list is an ONNX sequence.
An operator outside the default domain goes by its full name, such as `com.microsoft.Gelu`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

from wingrad.errors import ArgumentError

if TYPE_CHECKING:
    from wingrad.onnx.body import ImportedNode

MICROSOFT = "com.microsoft"

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Importer(NamedTuple):
    function: Callable[..., Any]
    parameters: tuple[inspect.Parameter, ...]  # the inputs, and then the keywords
    keywords: frozenset[str]
    settings: tuple[int, ...]
    weights: tuple[int, ...]
    most_inputs: float


IMPORTERS: dict[str, Importer] = {}


def importer(
    *operators: str,
    domain: str = "",
    settings: tuple[int, ...] = (),
    weights: tuple[int, ...] = (),
    attributes_of: Callable[..., Any] | None = None,
) -> Callable[[_Function], _Function]:
    """Register a function for some operators.

    Two lists of positions among the inputs help to find a model's weights. What reaches one of
    `settings`, such as the scales of a resize, is a constant. `weights` are those of a layer.
    A function that hands its `**attrs` on to another takes the `attributes_of` that one too.
    """

    def register(function: _Function) -> _Function:
        parameters = [each for each in _parameters(function) if each.kind < each.VAR_KEYWORD]
        if attributes_of:
            parameters += [x for x in _parameters(attributes_of) if x.kind is x.KEYWORD_ONLY]
        keywords = frozenset(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)
        is_variadic = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        most = inf if is_variadic else sum(each.kind < each.VAR_POSITIONAL for each in parameters)
        entry = Importer(function, tuple(parameters), keywords, settings, weights, most)
        IMPORTERS.update({full_name(domain, operator): entry for operator in operators})
        return function

    return register


microsoft_importer = partial(importer, domain=MICROSOFT)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def full_name(domain: str, operator: str) -> str:
    return f"{domain}.{operator}" if domain else operator


def microsoft(operators: str) -> frozenset[str]:
    """The full names of some of ONNX Runtime's operators."""
    return frozenset(full_name(MICROSOFT, operator) for operator in operators.split())


def is_standard(step: ImportedNode) -> bool:
    """A model's own function may have the name of an operator."""
    return step.operator in IMPORTERS and step.function is IMPORTERS[step.operator].function


def unsupported(name: str, value: object) -> NoReturn:
    raise ArgumentError(f"{name}={value!r} is not supported")
