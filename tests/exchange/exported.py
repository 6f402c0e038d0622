"""Running an exported file in ONNX Runtime, once the checker has passed it."""

import numpy as np
import onnx
import onnxruntime


def runner(path, check=True):
    """A function from the inputs, in their order, to the list of outputs."""
    if check:
        onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))


def signature(path):
    """The shapes of the inputs and of the outputs, by name."""
    graph = onnx.load(path).graph
    return [
        {
            port.name: tuple(d.dim_param or d.dim_value for d in port.type.tensor_type.shape.dim)
            for port in ports
        }
        for ports in (graph.input, graph.output)
    ]
