"""What the program that wrote a file says about its tensors."""

from __future__ import annotations

import re
from enum import Enum
from typing import Any

from onnx import GraphProto, ModelProto

_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_FX_NODE = "pkg.torch.onnx.fx_node"


class Role(Enum):
    """Wingrad's export writes the value as the `doc_string` of each initialiser."""

    PARAMETER = "wingrad: parameter"
    FROZEN = "wingrad: frozen parameter"
    BUFFER = "wingrad: buffer"
    CONSTANT = "wingrad: constant"


_KINDS = {"PARAMETER": Role.PARAMETER, "BUFFER": Role.BUFFER, "CONSTANT_TENSOR": Role.CONSTANT}


class Provenance:
    """PyTorch's exporters store equal tensors once, though each of them trains on its own.

    `copies` has the name of the stored tensor for each that was merged into it, and `rereads` the
    inputs that each of their readers should have, by its first output.
    """

    def __init__(self, model: ModelProto) -> None:
        graph, marks = model.graph, {role.value: role for role in Role}
        self._roles = {
            x.name: marks[x.doc_string] for x in graph.initializer if x.doc_string in marks
        }
        self.is_own = bool(self._roles)
        self.copies: dict[str, str] = {}
        self.rereads: dict[str, list[str]] = {}
        self._stored = {tensor.name for tensor in graph.initializer}
        self._is_pytorch = model.producer_name == "pytorch"
        self._names_members = self._is_pytorch or model.producer_name == "wingrad"
        # The names that exporters give to what was no member of the module.
        self._literal = r"constant(_\d+)?" if model.producer_name == "wingrad" else None
        if self._is_pytorch and self._stored:  # a frozen module has even its weights in nodes
            self._literal = r"(.*/)?Constant(_\d+)?_output_0"
        if signature := _property(graph, _SIGNATURE):
            self._read_signature(graph, signature)
        elif self._is_pytorch:
            self._read_identities(graph)

    def stated(self, name: str) -> Role | None:
        is_literal = self._literal is not None and re.fullmatch(self._literal, name)
        return self._roles.get(name, Role.CONSTANT if is_literal else None)

    def is_member(self, name: str) -> bool:
        """Whether it was a parameter or a buffer of a module, and not a number in its code."""
        is_named = re.fullmatch(r"(?!\d+$)[\w.]+", name) and not self.is_filler(name)
        is_stored = self.copies.get(name, name) in self._stored
        return self._names_members and is_stored and bool(is_named)

    def is_filler(self, name: str) -> bool:
        """Whether the exporter made it up, as it does the ones and zeros of a norm without any."""
        return self._is_pytorch and bool(re.fullmatch(r"(val|scalar_tensor\w*)_\d+", name))

    def is_folded(self, name: str) -> bool:
        """Whether the exporter computed it from the module's tensors, whose names it dropped."""
        return self._is_pytorch and name.startswith("onnx::")

    def _read_identities(self, graph: GraphProto) -> None:
        for node in graph.node:
            is_copy = node.op_type == "Identity" and re.fullmatch(r"Identity_\d+", str(node.name))
            if is_copy and node.input and node.output and node.input[0] in self._stored:
                self.copies[node.output[0]] = node.input[0]

    def _read_signature(self, graph: GraphProto, signature: str) -> None:
        """`torch.export` lists the module's tensors, and notes the call that each node is from."""
        targets = {}
        for argument, kind, name in re.findall(r"(\w+): (\w+) target='([^']*)'", signature):
            if kind in _KINDS:
                targets[argument], self._roles[name] = name, _KINDS[kind]
        members = set(self._roles)
        parameters = tuple(name for name in members if self._roles[name] is Role.PARAMETER)
        for value in graph.value_info:
            if sources := re.findall(r"'([^']*)'", _property(value, _FOLDED_FROM)):
                is_learned = any(source.startswith(parameters) for source in sources)
                self._roles.setdefault(value.name, Role.PARAMETER if is_learned else Role.CONSTANT)
        for node in graph.node:
            arguments = re.findall(r"%(\w+)", _property(node, _FX_NODE))[1:]
            meant = [targets[each] for each in arguments if each in targets]
            read = [i for i, name in enumerate(node.input) if name in self._stored]
            if len(arguments) == 1 and node.op_type.endswith("Normalization"):
                meant = [f"{node.output[0]}/{position}" for position in read]  # it has no weights
                self._roles.update(dict.fromkeys(meant, Role.CONSTANT))
            if len(meant) != len(read):
                continue
            for position, name in zip(read, meant, strict=True):
                if name not in self._stored and node.input[position] in members:
                    self.copies[name] = node.input[position]
                    self.rereads.setdefault(node.output[0], list(node.input))[position] = name


def _property(message: Any, key: str) -> str:
    return next((str(each.value) for each in message.metadata_props if each.key == key), "")
