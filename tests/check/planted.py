"""A sound runtime with faults planted in it, for the lab to find.

`--backend check.planted:NAME` has one fault, `:clean` none and `:everything` all of them.
`PLANTED_IN=onnxruntime` wraps that in place of Wingrad.
"""

import os
import signal
import time
from collections import Counter
from math import prod

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FAULTS = {}


class Site:
    """A node of a graph that is about to run, and what a runtime would know of it."""

    def __init__(self, node, graph, opset):
        self.node, self.graph, self.opset = node, graph, opset
        self.before, self.after = [], []

    def get(self, name, default=None):
        found = [helper.get_attribute_value(a) for a in self.node.attribute if a.name == name]
        value = found[0] if found else default
        return value.decode() if isinstance(value, bytes) else value

    def set(self, name, value):
        kept = [a for a in self.node.attribute if a.name != name]
        del self.node.attribute[:]
        self.node.attribute.extend([*kept, helper.make_attribute(name, value)])

    def shape(self, position=0):
        return self.graph.shapes.get(self.node.input[position]) or ()

    @property
    def is_float32(self):
        return self.graph.types.get(self.node.input[0]) == TensorProto.FLOAT

    def constant(self, position):
        name = self.node.input[position] if position < len(self.node.input) else ""
        return self.graph.constants.get(name)

    def store(self, array):
        name = f"planted{len(self.graph.added)}"
        self.graph.added.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def then(self, operator, *others, **attrs):
        last = self.after[-1] if self.after else self.node
        name, last.output[0] = last.output[0], f"{last.output[0]}'{len(self.after)}"
        self.after.append(helper.make_node(operator, [last.output[0], *others], [name], **attrs))

    def fused_with(self, *operators):
        """The node that feeds this one, if nothing else reads it. An output counts as a reader."""
        source = self.graph.sources.get(self.node.input[0])
        if source and source.op_type in operators and self.graph.readers[self.node.input[0]] == 1:
            return Site(source, self.graph, self.opset)
        return None


class Graph:
    def __init__(self, graph):
        self.constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        ports = {
            v.name: v.type.tensor_type for v in (*graph.input, *graph.value_info, *graph.output)
        }
        self.types = {name: port.elem_type for name, port in ports.items()}
        self.shapes = {n: tuple(d.dim_value for d in port.shape.dim) for n, port in ports.items()}
        self.shapes |= {name: array.shape for name, array in self.constants.items()}
        self.sources = {name: node for node in graph.node for name in node.output}
        self.readers = Counter(name for node in graph.node for name in node.input)
        self.readers.update(each.name for each in graph.output)
        self.added = []


class Runtime:
    def __init__(self, *faults):
        self.faults = faults

    def prepare(self, model):
        return Prepared(model, self.faults)


class Prepared:
    def __init__(self, model, faults):
        self.model, self.faults, self.by_shapes = model, faults, {}

    def run(self, inputs):
        shapes = tuple(x.shape for x in inputs)
        if shapes not in self.by_shapes:
            self.by_shapes[shapes] = _sound().prepare(self._spoilt(shapes))
        return self.by_shapes[shapes].run(inputs)

    def _spoilt(self, shapes):
        model = onnx.ModelProto.FromString(self.model.SerializeToString())
        if not {node.op_type for node in model.graph.node} & {o for f in self.faults for o in f.at}:
            return model
        stored = {each.name for each in model.graph.initializer}
        for port, shape in zip(
            [p for p in model.graph.input if p.name not in stored], shapes, strict=True
        ):
            for dim, size in zip(port.type.tensor_type.shape.dim, shape, strict=True):
                dim.dim_value = size
        graph, nodes = Graph(onnx.shape_inference.infer_shapes(model).graph), []
        opset = next(each.version for each in model.opset_import if not each.domain)
        for node in model.graph.node:
            site = Site(onnx.NodeProto.FromString(node.SerializeToString()), graph, opset)
            for each in self.faults:
                if node.op_type in each.at:
                    each(site)
            nodes += [*site.before, site.node, *site.after]
        del model.graph.node[:], model.graph.value_info[:]
        model.graph.node.extend(nodes)
        model.graph.initializer.extend(graph.added)
        return model


def _sound():
    if os.environ.get("PLANTED_IN") == "onnxruntime":
        from wingrad.check.adapters.onnxruntime import OnnxRuntime

        return OnnxRuntime
    from wingrad.onnx import Backend

    return Backend


def fault(operators):
    def plant(function):
        function.at = operators.split()
        FAULTS[function.__name__] = function
        return Runtime(function)

    return plant


@fault("Conv")
def uneven_padding_swapped(site):
    if pads := site.get("pads"):
        site.set("pads", pads[len(pads) // 2 :] + pads[: len(pads) // 2])


@fault("Conv")
def same_lower_as_upper(site):
    if site.get("auto_pad") == "SAME_LOWER":
        site.set("auto_pad", "SAME_UPPER")


@fault("Conv")
def grouped_bias_dropped(site):
    if 1 < site.get("group", 1) < site.shape()[1]:
        del site.node.input[2:]


@fault("Conv")
def last_column_of_odd_width(site):
    y = site.graph.shapes.get(site.node.output[0], ())
    is_tiled = site.shape(1)[2:] == (3, 3) and site.get("strides", [1, 1]) == [1, 1]
    if site.is_float32 and is_tiled and y[3:] and y[3] % 2 and y[3] > 4:
        site.then("Mul", site.store(np.float32([1] * (y[3] - 1) + [0.99])))


@fault("ConvTranspose")
def output_padding_ignored(site):
    if extra := site.get("output_padding"):
        site.set("output_padding", [0] * len(extra))


@fault("AveragePool")
def divisor_counts_padding(site):
    site.set("count_include_pad", 1)


@fault("MaxPool")
def ceil_mode_ignored(site):
    if site.get("ceil_mode"):
        site.set("ceil_mode", 0)


@fault("Softmax")
def softmax_over_the_last_axis(site):
    if len(site.shape()) == 4 and site.opset >= 13:
        site.set("axis", -1)


@fault("ArgMax")
def ties_go_to_the_last(site):
    if site.opset >= 12:
        site.set("select_last_index", 1)


@fault("MatMul")
def long_products_in_half_precision(site):
    if site.is_float32 and site.shape()[-1:] >= (32,):
        site.then("Cast", to=TensorProto.FLOAT16)
        site.then("Cast", to=TensorProto.FLOAT)


@fault("Tanh")
def coarse_tanh(site):
    if site.is_float32:
        site.then("Mul", site.store(np.float32(1.0001)))


@fault("Gemm")
def beta_lost_when_transposed(site):
    if site.get("transA"):
        site.set("beta", 1.0)


@fault("LayerNormalization")
def epsilon_fixed(site):
    site.set("epsilon", 1e-5)


@fault("Resize")
def corners_not_aligned(site):
    if site.get("coordinate_transformation_mode") == "align_corners":
        site.set("coordinate_transformation_mode", "half_pixel")


@fault("Pad")
def reflection_as_edge(site):
    if site.get("mode") == "reflect" and len(site.shape()) > 2:
        site.set("mode", "edge")


@fault("Gather")
def negative_indices_clamped(site):
    if (indices := site.constant(1)) is not None:
        site.node.input[1] = site.store(np.maximum(indices, 0).astype(indices.dtype))


@fault("ReduceMean")
def mean_of_a_ragged_length(site):
    if site.is_float32 and site.shape()[-1:] > (16,) and site.shape()[-1] % 8:
        site.then("Mul", site.store(np.float32(1 - 1 / site.shape()[-1])))


@fault("Sub")
def operands_swapped_to_broadcast(site):
    if 0 < prod(site.shape(0)) < prod(site.shape(1)):
        site.node.input[:] = site.node.input[::-1]


@fault("DepthToSpace")
def depth_order_ignored(site):
    if site.get("mode") == "CRD":
        site.set("mode", "DCR")


@fault("Concat")
def later_pieces_swapped(site):
    if len(site.node.input) > 2:
        site.node.input[1:3] = site.node.input[1:3][::-1]


@fault("BatchNormalization")
def folding_forgets_the_bias(site):
    conv = site.fused_with("Conv")
    if conv and (bias := conv.constant(2)) is not None and site.constant(3) is not None:
        site.node.input[3] = site.store(site.constant(3) + bias)


@fault("Clip")
def fused_clip_loses_its_top(site):
    if site.fused_with("Conv", "Gemm"):
        del site.node.input[2:]


@fault("Relu")
def residual_fusion_skips_relu(site):
    if (add := site.fused_with("Add")) and add.fused_with("Conv"):
        site.node.op_type = "Identity"


@fault("Transpose")
def transposes_always_cancel(site):
    first = site.fused_with("Transpose")
    if first and (order := first.get("perm")) and site.get("perm"):
        site.set("perm", np.argsort(order).tolist())


@fault("Slice")
def crash_on_a_negative_step(site):
    if (steps := site.constant(4)) is not None and (steps < -1).any():
        os.kill(os.getpid(), signal.SIGSEGV)


@fault("TopK")
def hang_when_all_are_kept(site):
    k = site.constant(1)
    while k is not None and site.shape() and 1 < k[0] == site.shape()[site.get("axis", -1)]:
        time.sleep(1)


clean, everything = Runtime(), Runtime(*FAULTS.values())
