"""The peers that run an ONNX file, each with its best float32 settings."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, cast

from wingrad.backends.cpu.runtime import get_num_threads
from wingrad.bench.options import Peer
from wingrad.core.op import Array

Predict = Callable[[], list[Any]]


def import_peer(peer: Peer) -> Any:
    """Its package, without the telemetry."""
    if peer is Peer.OPENVINO:
        sys.modules.setdefault("openvino.tools.ovc", cast(Any, None))  # its import sends some
    else:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return import_module(peer.packages[0])


def _onnxruntime(path: str, feeds: dict[str, Array]) -> Predict:
    onnxruntime = import_peer(Peer.ONNXRUNTIME)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    settings.intra_op_num_threads = get_num_threads()
    settings.log_severity_level = 4  # its errors are raised as well
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


def _openvino(path: str, feeds: dict[str, Array], precision: str = "f32") -> Predict:
    openvino = import_peer(Peer.OPENVINO)
    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": get_num_threads(),
    }
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in feeds.items()})
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(feeds, share_inputs=True).to_tuple())


LOADERS = {Peer.ONNXRUNTIME: _onnxruntime, Peer.OPENVINO: _openvino}
