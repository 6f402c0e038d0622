"""Backends that misbehave as processes. Each is right until it meets a Sigmoid."""

import os
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
from onnx.reference import ReferenceEvaluator


def _backend(misbehave):
    def prepare(model):
        evaluator = ReferenceEvaluator(model)

        def run(inputs):
            outputs = evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=True)))
            if any(node.op_type == "Sigmoid" for node in model.graph.node):
                return misbehave(outputs) or outputs
            return outputs

        return SimpleNamespace(run=run)

    return SimpleNamespace(prepare=prepare)


def _raise(error):
    raise error


def _hang(outputs):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(3600)"])
    with open(os.environ["CHILDREN"], "a") as file:
        print(os.getpid(), child.pid, file=file)
    time.sleep(3600)


def _hoard(outputs):
    kept = [np.ones(1 << 22) for _ in range(20)]
    while kept:
        time.sleep(1)


def _toil(outputs):
    """A tenth of a second of work, on the core that the test has crowded."""
    os.sched_setaffinity(0, [int(os.environ["CORE"])])
    end = time.process_time() + 0.1
    while time.process_time() < end:
        pass


def _delegate(outputs):
    if not (child := os.fork()):
        _toil(outputs)
        os._exit(0)
    os.waitpid(child, 0)


def _spin(outputs):
    while True:
        pass


steady = _backend(lambda outputs: None)
hangs = _backend(_hang)
hoards = _backend(_hoard)
crashes = _backend(lambda outputs: os.write(2, b"out of luck") and os.abort())
slips = _backend(lambda outputs: None + 1)
unwraps = _backend(lambda outputs: {"y": outputs[0]})
exits = _backend(lambda outputs: sys.exit(3))
raises = _backend(lambda outputs: _raise(ValueError("bad <b>\x1b[2J\0 state")))
refuses = _backend(lambda outputs: _raise(NotImplementedError("Sigmoid")))
widens = _backend(lambda outputs: [y.astype(np.complex64) for y in outputs])
babbles = _backend(lambda outputs: print("noise", flush=True))
toils = _backend(_toil)
delegates = _backend(_delegate)
spins = _backend(_spin)
only_optimises = SimpleNamespace(
    prepare=steady.prepare, prepare_unoptimised=lambda model: _raise(NotImplementedError())
)
