"""Which tensors have 8 bits, given the layers that do.

Every such layer reads levels. A matrix product gives floats, since a norm, a softmax or the output
follows it. A convolution gives levels, and *carriers* take them on to the next layer: the nodes
that runtimes compute on levels when they find them between DequantizeLinear and QuantizeLinear.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import NamedTuple

from onnx import NodeProto

from wingrad.quantization.layers import Layer
from wingrad.quantization.network import Network, operator_of

_POINTWISE = frozenset(
    """Add Celu Clip Div Elu Erf Gelu HardSigmoid HardSwish LeakyRelu Max Min Mish Mul Neg Pow Relu
    Selu Sigmoid Softplus Sub Tanh""".split()  # noqa: SIM905
)
_MOVES = ("Flatten", "Identity", "MaxPool", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_MEANS = ("AveragePool", "GlobalAveragePool", "ReduceMean")
_JOINS = ("Add", "Concat", "Mul")


class Kind(Enum):
    CLAMP = auto()  # a ReLU or a ReLU6 that rounding does: its result's lowest level is zero
    FUNCTION = auto()  # any other activation, however it is spelt
    MOVE = auto()  # its result has the levels of its input
    MIX = auto()  # a sum, a product, a concatenation or a mean


class Carrier(NamedTuple):
    kind: Kind
    nodes: list[NodeProto]
    inputs: list[str]
    output: str


class Placement(NamedTuple):
    layers: list[Layer]
    carriers: list[Carrier]  # those that work on levels
    narrow: dict[str, Layer]  # tensors that exist only as levels, each with the last layer before
    entries: list[str]  # float tensors, which are rounded for the layers that read them


class Structure:
    """What a network offers to quantise."""

    def __init__(self, network: Network, layers: Sequence[Layer]) -> None:
        self.network, self.layers = network, list(layers)
        self.readers = network.readers()
        self.carriers = self._find_carriers()

    def place(self, in_float: Collection[Layer] = ()) -> Placement:
        layers = [layer for layer in self.layers if layer not in in_float]
        outputs = {output.name for output in self.network.outputs}
        # Forwards: what can be had as levels.
        sources = {x.output: x for x in layers if x.is_conv and x.output not in outputs}
        results = set(sources)  # of convolutions, with any clamp
        for each in self.carriers:
            if all(name in sources for name in each.inputs) and each.output not in outputs:
                sources[each.output] = sources[each.inputs[0]]
                if each.kind is Kind.CLAMP and each.inputs[0] in results:
                    results.add(each.output)
        # Backwards: what is wanted so. ONNX Runtime has no integer convolution that gives floats,
        # so a result is rounded for any other operator, though not on its way to a float layer.
        known = {id(x) for each in self.carriers if each.kind is not Kind.MIX for x in each.nodes}
        known |= {id(layer.node) for layer in self.layers}
        # Nor for a Shape: OpenVINO then loses the bias, as in a ViT with a dynamic batch.
        known |= {id(node) for node in self.network.nodes if operator_of(node) == "Shape"}
        wanted = {x for x in results if any(id(node) not in known for node in self.readers[x])}
        inputs = dict.fromkeys(layer.input for layer in layers if layer.input)
        wanted.update(inputs)
        carriers = []
        for each in reversed(self.carriers):
            if each.output in wanted and each.output in sources:
                wanted.update(each.inputs)
                carriers.append(each)
        wanted -= {each.inputs[0] for each in carriers if each.kind is Kind.CLAMP}
        narrow = {name: layer for name, layer in sources.items() if name in wanted}
        return Placement(layers, carriers[::-1], narrow, [x for x in inputs if x not in narrow])

    def _find_carriers(self) -> list[Carrier]:
        activations, carriers = self._activations(), []
        inside = {id(node) for each in activations.values() for node in each.nodes}
        rounded = {layer.output for layer in self.layers}  # those that are rounded anew
        for node in self.network.nodes:
            operator, output = operator_of(node), node.output[0]
            if activation := activations.get(output):
                is_clamp = activation.inputs[0] in rounded and self._is_clamp(activation.nodes)
                carriers.append(activation._replace(kind=Kind.CLAMP) if is_clamp else activation)
            elif id(node) in inside or any(node.output[1:]):
                continue
            elif operator in _MOVES:
                carriers.append(Carrier(Kind.MOVE, [node], node.input[:1], output))
            elif operator in (*_MEANS, *_JOINS):
                inputs = list(node.input) if operator in _JOINS else node.input[:1]
                carriers.append(Carrier(Kind.MIX, [node], inputs, output))
                rounded.add(output)
        return carriers

    def _activations(self) -> dict[str, Carrier]:
        """By its result, each function of one tensor's elements that alone reads that tensor."""
        constants, roots = self.network.constants, dict[str, str]()
        regions = defaultdict[str, list[NodeProto]](list)
        for node in self.network.nodes:
            operands = [
                x for x in node.input if x and (x not in constants or constants[x].size > 1)
            ]
            if operator_of(node) in _POINTWISE and len({roots.get(x, x) for x in operands}) == 1:
                roots[node.output[0]] = root = roots.get(operands[0], operands[0])
                regions[root].append(node)
        found = {}
        for root, nodes in regions.items():
            members, last = set(map(id, nodes)), nodes[-1].output[0]
            inner = [root, *(node.output[0] for node in nodes[:-1])]
            if all(id(reader) in members for name in inner for reader in self.readers[name]):
                found[last] = Carrier(Kind.FUNCTION, nodes, [root], last)
        return found

    def _is_clamp(self, nodes: list[NodeProto]) -> bool:
        node, *others = nodes
        lowest = self.network.constant(node, 1)
        is_clip = node.op_type == "Clip" and lowest is not None and lowest == 0
        return not others and bool(node.op_type == "Relu" or is_clip)
