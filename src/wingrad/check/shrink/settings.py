"""Cases whose nodes have fewer or plainer settings."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import NodeProto, defs

from wingrad.check.case import Case, attributes, edited, reads, schema_of
from wingrad.check.oracle import Oracle

_OPTION = defs.OpSchema.FormalParameterOption
_AT_LEAST_ONE = frozenset({"dilations", "kernel_shape", "strides"})


def plainer_runs(case: Case, oracle: Oracle) -> Iterator[Case]:
    if case.relation != "direct":
        yield case.changed(relation="direct")
    if case.has_free_batch:
        yield case.changed(has_free_batch=False)
    for name, x in list(case.feeds.items())[:1]:
        alike = [n for n, array in case.arrays.items() if array.dtype == x.dtype]
        for names in (alike, [name]) if x.dtype != np.float32 else ():
            with np.errstate(all="ignore"):
                narrowed = {n: case.arrays[n].astype(np.float32) for n in names}
            yield case.with_arrays(narrowed)


def fewer_settings(case: Case, oracle: Oracle) -> Iterator[Case]:
    """Without an attribute, an optional input or an unused result."""
    used = {*case.outputs, *(name for node in case.nodes for name in reads(node))}
    for node in case.nodes:
        for name in attributes(node):
            yield case.with_node(node, edited(node, **{name: None}))
        for inputs in _fewer_inputs(case, node):
            yield case.with_node(node, edited(node, inputs=inputs))
        if len(node.output) > 1 and node.output[-1] not in used:
            yield case.with_node(node, edited(node, outputs=node.output[:-1]))


def _fewer_inputs(case: Case, node: NodeProto) -> Iterator[list[str]]:
    ports = schema.inputs if (schema := schema_of(node, case.opsets)) else []
    for position, name in enumerate(node.input if ports else ()):
        option, inputs = ports[min(position, len(ports) - 1)].option, list(node.input)
        if option == _OPTION.Variadic and len(inputs) > len(ports):
            yield inputs[:position] + inputs[position + 1 :]
        elif option == _OPTION.Optional and name:
            inputs[position] = ""
            yield inputs


def fewer_groups(case: Case, oracle: Oracle) -> Iterator[Case]:
    """A convolution's first groups. Its channels are tied in a way that no other move keeps."""
    for node in case.nodes:
        groups, names = attributes(node).get("group", 1), list(filter(None, node.input))
        if not node.op_type.startswith("Conv") or not set(names) <= case.arrays.keys():
            continue
        for count in range(1, min(groups, 3)):
            x, *rest = (case.arrays[name] for name in names)
            kept = [x[:, : x.shape[1] // groups * count]]
            kept += [array[: len(array) // groups * count] for array in rest]
            fewer = case.with_node(node, edited(node, group=count if count > 1 else None))
            yield fewer.with_arrays(dict(zip(names, kept, strict=True)))


def smaller_settings(case: Case, oracle: Oracle) -> Iterator[Case]:
    """With a smaller number in a list such as the pads or the strides."""
    for node in case.nodes:
        for name, values in attributes(node).items():
            if isinstance(values, list) and all(isinstance(value, int) for value in values):
                for smaller in lowered(values, int(name in _AT_LEAST_ONE)):
                    yield case.with_node(node, edited(node, **{name: smaller}))


def lowered(values: list[Any], least: int) -> Iterator[list[Any]]:
    """`values` with one of them nearer to zero."""
    for position, value in enumerate(values):
        for new in dict.fromkeys((least, int(np.sign(value)), int(value / 2))):
            if least <= abs(new) < abs(value):
                yield [*values[:position], new, *values[position + 1 :]]
