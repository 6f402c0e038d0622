"""Finding the means and deviations with which a model standardises its data, or undoes that.

To be subtracted, to be divided by, or to be called a mean is not enough: so are a mixture's
parameters. It takes the model's raw input, or the form of a standardisation.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import NamedTuple

from wingrad.onnx.state import names, tables
from wingrad.onnx.state.dataflow import MOVES, Dataflow, Node, Value
from wingrad.onnx.state.provenance import Provenance

_ARITHMETIC = ("Add", "Div", "Mul", "Sub")
_DISTANCES = ("Abs", "Pow", "ReduceL1", "ReduceL2", "ReduceSumSquare")


class _Term(NamedTuple):
    """One step of arithmetic on the data, with an operand that does not depend on the data."""

    operator: str
    data: Value
    operand: Value


def find_statistics(flow: Dataflow, features: Set[Value], provenance: Provenance) -> set[Value]:
    """`features` is the data that a layer has worked on."""
    found = {x for x in flow.stored.values() if names.is_running_statistic(x.name)}
    deviations = set[Value]()  # the root of a stored variance, and what is computed from it
    for node in flow.nodes:
        if not node.output.is_data:
            if node.operator == "Sqrt" and node.inputs and _is_per_channel(node.inputs[0]):
                found.add(variance := _origin(node.inputs[0]))
                if _has_channels(variance) or names.is_statistic(variance.name):
                    deviations.add(node.output)
            elif not deviations.isdisjoint(node.inputs):
                deviations.add(node.output)
                found.update(_scaled_mean(node, deviations))
    chains = [chain for node in flow.nodes if (chain := _chain(node))]
    for first, *_ in chains:
        if first.operator in ("Div", "Sub") and first.data not in features:
            found.update(_sources(first.operand))
    for chain in chains:
        if len(chain) > 1:
            found.update(_pair(chain, found, deviations, provenance))
    return found


def _pair(
    chain: list[_Term], known: Set[Value], deviations: Set[Value], provenance: Provenance
) -> tuple[Value, ...]:
    """The statistics in `(x - mean) / std`, `(x - mean) * (1 / std)` or `x * std + mean`."""
    first, second, *rest = chain
    standardises = first.operator == "Sub" and second.operator in ("Div", "Mul")
    if not standardises and (first.operator, second.operator) != ("Mul", "Add"):
        return ()
    shift, scale = (first, second) if standardises else (second, first)
    mean, deviation = _origin(shift.operand), _origin(scale.operand)
    if not _is_per_channel(mean) or names.is_weight(mean.name):
        return ()
    if standardises and scale.operand in deviations:
        return (mean,)
    if not _is_per_channel(deviation) or names.is_weight(deviation.name):
        return ()
    if standardises and rest and rest[0].operator == "Mul" and _has_channels(rest[0].operand):
        return mean, deviation  # a batch norm, whose own gain follows
    if not standardises and mean in known:
        return (deviation,)
    # An exporter leaves no name on what it has computed. Before a bias, that may hold a gain too.
    is_nameless = provenance.is_folded(deviation.name) and not (standardises and rest)
    is_named = names.is_statistic(mean.name) and (is_nameless or names.is_statistic(deviation.name))
    return (mean, deviation) if is_named else ()


def _scaled_mean(node: Node, deviations: Set[Value]) -> list[Value]:
    """The mean in `bias - mean * scale`, where the scale is computed from a variance."""
    product = node.inputs[-1].maker if node.operator == "Sub" else None
    if product is None or product.operator != "Mul" or deviations.isdisjoint(product.inputs):
        return []
    factors = [(each, _origin(each)) for each in product.inputs if each not in deviations]
    # A gain that is a factor here scales the data too.
    return [origin for each, origin in factors if len(each.readers) == len(origin.readers) == 1]


def _chain(node: Node) -> list[_Term]:
    """The first terms from `node` on, unless they end in a distance: a centre is no statistic."""
    chain: list[_Term] = []
    while len(chain) < 3 and (term := _term(node)):
        chain.append(term)
        readers = {reader for reader, _ in node.output.readers}
        if len(readers) != 1:
            break
        is_squared = len(node.output.readers) == 2
        [node] = readers
        is_distance = node.operator in _DISTANCES or (node.operator == "Mul" and is_squared)
        if is_distance and chain[0].operator in ("Div", "Sub"):
            return []
    return chain


def _term(node: Node) -> _Term | None:
    if node.operator not in _ARITHMETIC or len(node.inputs) != 2:
        return None
    data, operand = node.inputs
    if operand.is_data and node.operator in ("Add", "Mul"):
        data, operand = operand, data
    return _Term(node.operator, data, operand) if data.is_data and not operand.is_data else None


def _origin(value: Value) -> Value:
    """The tensor that `value` is, but for its shape and an epsilon."""
    while (node := value.maker) and node.inputs:
        addend = node.inputs[-1].array if node.operator == "Add" else None
        if node.operator not in MOVES and (addend is None or addend.size > 1):
            break
        value = node.inputs[0]
    return value


def _sources(value: Value) -> Iterator[Value]:
    """All that `value` is computed from, which leaves out the data whose shape it takes."""
    pending, seen = [value], {value}
    while pending:
        yield (value := pending.pop())
        inputs = value.maker.inputs if value.maker else ()
        pending.extend(new := {each for each in inputs if not each.is_data} - seen)
        seen |= new


def _is_per_channel(value: Value) -> bool:
    array = _origin(value).array
    return array is not None and tables.is_vector(array)


def _has_channels(value: Value) -> bool:
    array = _origin(value).array
    return array is not None and array.size > 1 and tables.is_vector(array)
