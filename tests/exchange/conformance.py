"""ONNX's own node tests, run on `wg.onnx.Backend`.

python tests/exchange/conformance.py [PATTERN]     lists what does not pass, and why
"""

import re
import sys
import warnings
from collections import Counter
from functools import cache

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import wingrad as wg

PLAIN_TYPES = {
    number
    for name, number in TensorProto.DataType.items()
    if re.fullmatch(r"BOOL|DOUBLE|FLOAT|FLOAT16|U?INT(8|16|32|64)", name)
}
# These expect the numbers of one particular random stream.
RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero_ratio))")


@cache
def cases():
    """Those whose inputs and outputs are plain tensors, in the default domain."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        everything = collect_testcases(None)
    return [case for case in everything if _is_plain(case.model.graph)]


def _is_plain(graph):
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    return types <= PLAIN_TYPES and all(node.domain in ("", "ai.onnx") for node in graph.node)


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def judge(case):
    """("pass" | "refused" | "random" | "wrong", the reason). Only a `WingradError` refuses."""
    try:
        prepared = wg.onnx.Backend.prepare(case.model)
        for inputs, outputs in case.data_sets:
            results = prepared.run(list(map(_array, inputs)))
            for result, expected in zip(results, map(_array, outputs), strict=True):
                assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
                if RANDOM.match(case.name):
                    continue
                if expected.dtype.kind == "f":
                    np.testing.assert_allclose(result, expected, case.rtol, case.atol)
                else:
                    np.testing.assert_array_equal(result, expected)
    except wg.WingradError as error:
        return "refused", str(error)
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {error}"
    return "random" if RANDOM.match(case.name) else "pass", ""


def main(pattern=""):
    verdicts = Counter()
    for case in cases():
        if re.search(pattern, case.name):
            verdict, reason = judge(case)
            verdicts[verdict] += 1
            if reason:
                print(verdict, case.name, " ".join(reason.split())[:240])
    print(dict(verdicts))


if __name__ == "__main__":
    main(*sys.argv[1:])
