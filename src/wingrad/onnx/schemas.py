"""What a node is checked against: the inputs and the attributes that its operator takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from inspect import Parameter
from sys import maxsize
from typing import NamedTuple

from onnx import AttributeProto, defs

from wingrad.onnx.registry import IMPORTERS, Importer

OLDEST_OPSET = 7
_ATTRIBUTE_TYPES = {
    "float": AttributeProto.FLOAT,
    "int": AttributeProto.INT,
    "str": AttributeProto.STRING,
    "Shape": AttributeProto.INTS,
    "Sequence[float]": AttributeProto.FLOATS,
    "Sequence[str]": AttributeProto.STRINGS,
}


class Unsupported(Exception):  # noqa: N818
    """A node cannot be imported. The arguments end the phrase "the operator, ..."."""


class Schema(NamedTuple):
    """ONNX's own schema builds its lists anew at each access."""

    input_counts: range
    needed_inputs: list[str | None]  # the name of each that is not optional
    attribute_types: dict[str, int]
    needed_attributes: list[str]

    def check(self, inputs: Sequence[str], given: Mapping[str, AttributeProto]) -> None:
        if len(inputs) not in self.input_counts:
            raise Unsupported(f"with {len(inputs)} inputs")
        for position, name in enumerate(inputs):
            if not name and (formal := self.needed_inputs[: position + 1][-1]):
                raise Unsupported(f"without its input {formal}")
        for name in self.needed_attributes:
            if name not in given:
                raise Unsupported(f"without its attribute {name}")
        for name, attribute in given.items():
            if self.attribute_types.get(name) != attribute.type:
                raise Unsupported(f"with the attribute {name}")


@lru_cache(maxsize=1024)
def schema_of(operator: str, opset: int) -> Schema:
    if operator in IMPORTERS and not defs.has(operator):
        return _from_signature(IMPORTERS[operator])
    if not defs.has(operator, opset):
        raise Unsupported
    if opset < OLDEST_OPSET and defs.get_schema(operator, OLDEST_OPSET).since_version > opset:
        raise Unsupported("too old")
    schema = defs.get_schema(operator, opset)
    optional = defs.OpSchema.FormalParameterOption.Optional
    return Schema(
        range(schema.min_input, schema.max_input + 1),
        [None if each.option == optional else each.name for each in schema.inputs],
        {name: each.type.value for name, each in schema.attributes.items()},
        [name for name, each in schema.attributes.items() if each.required],
    )


def _from_signature(importer: Importer) -> Schema:
    """The onnx package does not know ONNX Runtime's operators, so the importer's types say."""
    inputs = [each for each in importer.parameters if each.kind <= each.VAR_POSITIONAL]
    attributes = [x for x in importer.parameters if x not in inputs and x.name != "outputs"]
    fewest = sum(each.default is each.empty for each in inputs)
    return Schema(
        range(fewest, int(min(importer.most_inputs + 1, maxsize))),
        [None if _is_optional(each) else each.name for each in inputs],
        {x.name: _ATTRIBUTE_TYPES[x.annotation.removesuffix(" | None")] for x in attributes},
        [each.name for each in attributes if each.default is each.empty],
    )


def _is_optional(parameter: Parameter) -> bool:
    return bool(parameter.annotation.endswith(" | None"))
