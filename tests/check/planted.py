"""ONNX Runtime's CPU provider with planted faults, written blind to the tester they measure.

Each name in FAULTS, `clean` and `everything` is an ONNX backend. A fault sees a float32 node with
the shapes and values of the current call, and returns the tensor that replaces its output, if any.
"""

import os
import time
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
FAULTS = {}


def fault(*operators):
    """Register a fault in a chain of operators; it is called on the last of them."""

    def register(function):
        function.operators = operators
        FAULTS[function.__name__] = function
        return function

    return register


def attr(node, name, default=None):
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


class Graph:
    """A model as one call sees it, and the nodes of its faulty copy."""

    def __init__(self, model, feeds, memory):
        self.feeds, self.memory, self.nodes = feeds, memory, []
        known = onnx.ModelProto()
        known.CopyFrom(model)
        graph = known.graph
        for i in graph.input:
            if isinstance(x := feeds.get(i.name), np.ndarray):
                element = i.type.tensor_type.elem_type
                i.type.CopyFrom(helper.make_tensor_type_proto(element, x.shape))
                if x.dtype == np.int64 and x.size <= 16:
                    graph.initializer.append(numpy_helper.from_array(x, i.name))
        graph = onnx.shape_inference.infer_shapes(known).graph
        self.types = {}
        for v in (*graph.value_info, *graph.output, *graph.input):
            t = v.type.tensor_type
            if t.HasField("shape") and all(d.dim_value > 0 for d in t.shape.dim):
                self.types[v.name] = t.elem_type, tuple(d.dim_value for d in t.shape.dim)
        self.types |= {t.name: (t.data_type, tuple(t.dims)) for t in graph.initializer}
        self.constants = {t.name: t for t in graph.initializer}
        literals = (n for n in graph.node if n.op_type == "Constant")
        self.constants |= {n.output[0]: attr(n, "value") for n in literals}
        self.producers = {name: n for n in graph.node for name in n.output}
        self.uses = Counter(name for n in graph.node for name in n.input)
        self.outputs = {v.name for v in graph.output}

    def shape(self, name):
        return self.types.get(name, (0, ()))[1]

    def value(self, node, index, default=None):
        name = node.input[index] if index < len(node.input) else ""
        if isinstance(tensor := self.constants.get(name), TensorProto):
            return numpy_helper.to_array(tensor)
        return np.asarray(self.feeds.get(name, default))

    def fused(self, node, operator, index=0):
        """The `operator` node that feeds `node` and nothing else, if there is one."""
        name = node.input[index]
        source = self.producers.get(name)
        private = self.uses[name] == 1 and name not in self.outputs
        return source if private and source and source.op_type == operator else None

    def constant(self, x):
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(x)))

    def op(self, operator, *inputs, **attributes):
        """Add a node; operands that are not names become constants."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"planted/{len(self.nodes)}"]))
        self.nodes[-1].attribute.extend(helper.make_attribute(*a) for a in attributes.items())
        return self.nodes[-1].output[0]

    def redo(self, node, *inputs, **changes):
        """Add a copy of `node` with other operands or attributes."""
        name = self.op(node.op_type, *(inputs or node.input), **changes)
        self.nodes[-1].attribute.extend(a for a in node.attribute if a.name not in changes)
        return name


@fault("Conv")
def conv_same_lower(g, n):
    """SAME_LOWER puts the odd padding at the end, as SAME_UPPER does."""
    return attr(n, "auto_pad") == b"SAME_LOWER" and g.redo(n, auto_pad="SAME_UPPER")


@fault("Conv")
def depthwise_bias(g, n):
    """A strided depthwise convolution forgets its bias."""
    depthwise = attr(n, "group", 1) > 1 and g.shape(n.input[1])[1:2] == (1,)
    return depthwise and max(attr(n, "strides", [1])) > 1 and g.redo(n, *n.input[:2])


@fault("AveragePool")
def pool_divisor(g, n):
    """With ceil_mode, the divisor always counts the padding."""
    return attr(n, "ceil_mode") and any(attr(n, "pads", [])) and g.redo(n, count_include_pad=1)


@fault("MaxPool")
def pool_starts_at_zero(g, n):
    """The running maximum of a padded pool starts at zero."""
    return any(attr(n, "pads", [])) and g.op("Relu", g.redo(n))


@fault("Softmax")
def softmax_axis(g, n):
    """On four dimensions, axis 2 is taken for the last axis."""
    return len(g.shape(n.input[0])) == 4 and attr(n, "axis") in (2, -2) and g.redo(n, axis=3)


@fault("LogSoftmax")
def log_softmax_underflow(g, n):
    """The logarithm is taken after the softmax, so distant logits give minus infinity."""
    return g.op("Log", g.op("Softmax", *n.input, **{a.name: a.i for a in n.attribute}))


@fault("MatMul")
def matmul_half(g, n):
    """From an inner dimension of 32, the right operand is packed as float16."""
    if g.shape(n.input[0])[-1] >= 32:
        half = g.op("Cast", n.input[1], to=TensorProto.FLOAT16)
        return g.redo(n, n.input[0], g.op("Cast", half, to=TensorProto.FLOAT))
    return None


@fault("Gemm")
def gemm_beta(g, n):
    """With transB, beta is ignored."""
    return attr(n, "transB") and attr(n, "beta", 1) != 1 and g.redo(n, beta=1.0)


@fault("LayerNormalization")
def layer_norm_epsilon(g, n):
    """Epsilon always has its default value."""
    return attr(n, "epsilon") is not None and g.redo(n, epsilon=1e-5)


@fault("Resize")
def resize_corners(g, n):
    """When the last axis shrinks, align_corners is taken for half_pixel."""
    if attr(n, "coordinate_transformation_mode") == b"align_corners":
        shrinks = () < g.shape(n.output[0])[-1:] < g.shape(n.input[0])[-1:]
        return shrinks and g.redo(n, coordinate_transformation_mode="half_pixel")
    return None


@fault("Gather")
def gather_negative(g, n):
    """Off the first axis, negative indices are clamped to zero."""
    indices = g.value(n, 1, 0)
    if attr(n, "axis", 0) % len(g.shape(n.input[0])) and (indices < 0).any():
        return g.redo(n, n.input[0], np.maximum(indices, 0))
    return None


@fault("ArgMax")
def argmax_ties(g, n):
    """Ties go to the first index despite select_last_index."""
    return attr(n, "select_last_index") and g.redo(n, select_last_index=0)


@fault("Conv", "BatchNormalization")
def fold_batch_norm(g, n):
    """Folding a batch normalisation into a convolution loses the convolution's bias."""
    conv = g.fused(n, "Conv")
    return conv and any(conv.input[2:]) and g.redo(n, g.redo(conv, *conv.input[:2]), *n.input[1:])


@fault("Pad", "Conv")
def fold_pad(g, n):
    """Reflect or edge padding is folded into a convolution as zero padding."""
    if (pad := g.fused(n, "Pad")) and attr(pad, "mode") in (b"reflect", b"edge"):
        return g.redo(n, g.redo(pad, mode="constant"), *n.input[1:])
    return None


@fault("Relu", "Clip")
def fold_relu(g, n):
    """A Relu before a Clip is dropped, whatever the lower bound."""
    return (relu := g.fused(n, "Relu")) and g.redo(n, relu.input[0], *n.input[1:])


@fault("Transpose", "Transpose")
def merge_transposes(g, n):
    """Two permutations are composed in the wrong order."""
    if (first := g.fused(n, "Transpose")) and (shape := g.shape(n.output[0])):
        return g.op("Reshape", g.redo(first, g.redo(n, first.input[0])), np.int64(shape))
    return None


@fault("MatMul", "Add", "Relu")
def fused_dense(g, n):
    """A fused dense layer applies its activation before its bias."""
    if add := g.fused(n, "Add"):
        for i in (0, 1):
            if g.fused(add, "MatMul", i) and len(g.shape(add.input[1 - i])) == 1:
                return g.op("Add", g.redo(n, add.input[i]), add.input[1 - i])
    return None


@fault("Tanh")
def tanh_tail(g, n):
    """After two or more vectors of 16, a tail of one to three elements is only copied."""
    shape = g.shape(n.input[0])
    size = int(np.prod(shape))
    if size > 32 and 1 <= size % 16 <= 3:
        tail = np.arange(size).reshape(shape) >= size - size % 16
        return g.op("Where", tail, n.input[0], g.redo(n))
    return None


@fault("GlobalAveragePool")
def global_pool_odd(g, n):
    """An odd plane of 25 or more elements is divided by its size rounded up to even."""
    size = int(np.prod(g.shape(n.input[0])[2:]))
    return size >= 25 and size % 2 and g.op("Mul", g.redo(n), np.float32(size / (size + 1)))


@fault("Sub")
def sub_broadcast(g, n):
    """The operands are swapped when the first has the lower rank and is no single number."""
    a, b = map(g.shape, n.input)
    return len(a) < len(b) and np.prod(a) > 1 and g.redo(n, n.input[1], n.input[0])


@fault("ReduceMean")
def reduce_shape(g, n):
    """A model's result that is reduced to a scalar comes back with shape [1]."""
    scalar = g.types.get(n.output[0]) == (TensorProto.FLOAT, ()) and g.shape(n.input[0])
    return scalar and not g.uses[n.output[0]] and g.op("Reshape", g.redo(n), np.int64([1]))


@fault("Concat")
def concat_stale(g, n):
    """A graph input that is the last operand keeps its value from the first call of its shape."""
    if (x := g.feeds.get(n.input[-1])) is not None and len(n.input) > 1:
        first = g.memory.setdefault((n.output[0], x.shape), x.copy())
        return first.tobytes() != x.tobytes() and g.redo(n, *n.input[:-1], first)
    return None


@fault("Slice")
def slice_crash(g, n):
    """A step of minus two or below aborts the process."""
    if (g.value(n, 4, 1) <= -2).any():
        os.abort()


@fault("ConvTranspose")
def deconv_hang(g, n):
    """A grouped transposed convolution with output padding never returns."""
    while attr(n, "group", 1) > 1 and any(attr(n, "output_padding", [])):
        time.sleep(1)


def session(model):
    import onnxruntime as ort  # late, so that telemetry is already off

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


class Prepared:
    """A plain session, whose answer is replaced on each call that triggers a fault."""

    def __init__(self, faults, model, *_, **__):
        self.plain, self.model, self.memory = session(model), model, {}
        present = {n.op_type for n in model.graph.node}
        self.faults = [f for f in faults if present.issuperset(f.operators)]
        self.faults.sort(key=lambda f: -len(f.operators))
        constants = {t.name for t in model.graph.initializer}
        self.names = [i.name for i in model.graph.input if i.name not in constants]

    def run(self, inputs, **_):
        feeds = dict(zip(self.names, inputs, strict=False))
        outputs = self.plain.run(None, feeds)
        faulty = self.faults and self.rewrite(feeds)
        return session(faulty).run(None, feeds) if faulty else outputs

    def rewrite(self, feeds):
        try:
            g = Graph(self.model, feeds, self.memory)
        except onnx.shape_inference.InferenceError:
            return None
        for n in self.model.graph.node:
            single = not n.domain and n.input and not any(n.output[1:])
            eligible = single and g.types.get(n.input[0], (0,))[0] == TensorProto.FLOAT
            results = (f(g, n) for f in self.faults if eligible and f.operators[-1] == n.op_type)
            wrong = next(filter(None, results), None)
            g.nodes.append(helper.make_node("Identity", [wrong], n.output[:1]) if wrong else n)
        if len(g.nodes) == len(self.model.graph.node):
            return None
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        del model.graph.node[:], model.graph.value_info[:]
        model.graph.node.extend(g.nodes)
        for output in model.graph.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")
        return model


def __getattr__(name):
    choices = {"clean": [], "everything": [*FAULTS.values()]} | {k: [f] for k, f in FAULTS.items()}
    if name not in choices:
        raise AttributeError(name)
    return SimpleNamespace(prepare=partial(Prepared, choices[name]))


for _name in FAULTS:  # let the faults' names reach __getattr__
    del globals()[_name]
