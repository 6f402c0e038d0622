"""Models of one node, run by Wingrad and by ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import helper

import wingrad as wg


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def sizes(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def model_of(operator, opset, inputs, /, outputs=1, **attributes):
    """None among `inputs` is one that is left out. `operator` may begin with its domain."""
    domain, _, operator = operator.rpartition(".")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)]
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in zip(names, inputs, strict=True)
        if name
    ]
    node = helper.make_node(operator, names, results, domain=domain, **attributes)
    graph = helper.make_graph(
        [node], operator, ports, list(map(helper.make_empty_tensor_value_info, results))
    )
    opsets = [helper.make_opsetid("", opset), *[helper.make_opsetid(domain, 1)] * bool(domain)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _feeds(inputs):
    return {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}


def run(operator, opset, /, *inputs, **attributes):
    model = model_of(operator, opset, inputs, **attributes)
    return wg.onnx.Backend.prepare(model).run(_feeds(inputs))


def run_peer(operator, opset, /, *inputs, **attributes):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    model = model_of(operator, opset, inputs, **attributes).SerializeToString()
    return onnxruntime.InferenceSession(model, options).run(None, _feeds(inputs))


def agree(operator, opset, *inputs, tolerance=1e-5, **attributes):
    expected = run_peer(operator, opset, *inputs, **attributes)
    for ours, theirs in zip(run(operator, opset, *inputs, **attributes), expected, strict=True):
        slack = tolerance if theirs.dtype.kind == "f" else 0
        np.testing.assert_allclose(ours, theirs, slack, slack, err_msg=str(attributes), strict=True)


def check_gradients(operator, opset, *inputs, **attributes):
    """For each float64 input, the slope in a random direction against finite differences."""
    module, rng = (
        wg.onnx.load(model_of(operator, opset, inputs, **attributes)),
        np.random.default_rng(0),
    )
    tensors = {
        name: wg.tensor(x, requires_grad=x.dtype == np.float64)
        for name, x in _feeds(inputs).items()
    }
    result = module(**tensors)
    weights = wg.tensor(rng.standard_normal(result.shape))
    (result * weights).sum().backward()
    for name, x in tensors.items():
        if x.requires_grad:
            step = wg.tensor(rng.standard_normal(x.shape)) * 1e-6
            change = module(**tensors | {name: x + step}) - module(**tensors | {name: x - step})
            slope, difference = (x.grad * step).sum(), (change * weights).sum() / 2
            np.testing.assert_allclose(slope.item(), difference.item(), 1e-5, err_msg=name)
