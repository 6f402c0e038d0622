"""Small graphs, written in ONNX's text syntax."""

import numpy as np
import onnx

from wingrad.check.case import Case


def case_of(nodes, opset=18, constants=None, **feeds):
    """The last node's results are the outputs."""
    graph = onnx.parser.parse_graph(f"g () => () {{ {nodes} }}")
    arrays = {n: np.asarray(x, getattr(x, "dtype", np.float32)) for n, x in feeds.items()}
    outputs = list(graph.node[-1].output)
    return Case(list(graph.node), arrays, constants or {}, outputs, {"": opset})


def save_network(path, name="second"):
    """Two convolutions, of which the second has a bias and a batch norm called `name`."""
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        network (float[batch, 3, 9, 9] x) => (float[batch, 4] y) {
            a = Conv(x, w1)
            b = BatchNormalization(a, s, s, s, s)
            c = Relu(b)
            d = Conv(c, w2, s)
            e = BatchNormalization(d, s, s, s, s)
            f = Sigmoid(e)
            g = GlobalMaxPool(f)
            y = Flatten(g)
        }""")
    shapes = {"w1": (4, 3, 3, 3), "w2": (4, 4, 3, 3)}
    arrays = {key: random.normal(0, 0.2, shape) for key, shape in shapes.items()}
    for key, array in (*arrays.items(), ("s", random.uniform(0.5, 1, 4))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype("f4"), key))
    model.graph.node[4].name = name
    onnx.save(model, path)
    return path
