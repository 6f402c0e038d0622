"""The peers that run an ONNX file, each with its best settings short of reduced precision."""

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
    session = _session(path, "ORT_ENABLE_ALL")
    return lambda: session.run(None, feeds)


def run_as_written(model: bytes, folder: str, feeds: dict[str, Array]) -> list[Any]:
    """ONNX Runtime's answer, one node at a time. `folder` has the model's external data."""
    return list(_session(model, "ORT_DISABLE_ALL", folder).run(None, feeds))


def _session(model: str | bytes, level: str, folder: str | None = None) -> Any:
    onnxruntime = import_peer(Peer.ONNXRUNTIME)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    settings.intra_op_num_threads = get_num_threads()
    settings.log_severity_level = 4  # its errors are raised as well
    if folder is not None:
        key = "session.model_external_initializers_file_folder_path"
        settings.add_session_config_entry(key, folder)
    return onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])


def _openvino(path: str, feeds: dict[str, Array], precision: str = "f32") -> Predict:
    """`precision` is that of the float layers. Quantised ones run in integers all the same."""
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
