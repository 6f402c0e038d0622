"""ONNX's own node tests, run on `wg.onnx.Backend`.

python tests/exchange/conformance.py [PATTERN]     lists what does not pass, and why
python tests/exchange/conformance.py --page PATH   writes the table of operators
"""

import argparse
import re
import textwrap
import warnings
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, defs, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import wingrad as wg
from wingrad.onnx.registry import IMPORTERS

PLAIN_TYPES = {
    number
    for name, number in TensorProto.DataType.items()
    if re.fullmatch(r"BOOL|DOUBLE|FLOAT|FLOAT16|U?INT(8|16|32|64)", name)
}
# These expect the numbers of one particular random stream.
RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero_ratio))")
VERDICTS = ("pass", "random", "refused", "wrong")
PAGE = """\
# ONNX operators

`make onnx-coverage` writes this page. It runs on `wg.onnx.Backend` the {count:,} node tests of onnx
{version} that are in the default domain and whose inputs and outputs are plain numeric or boolean
tensors, each with its own tolerance. A test of a function's expanded body counts for that function.

- **random**: the test expects one particular random stream; only the type and shape are compared.
- **refused**: Wingrad raises an error that names what it does not support.
- **wrong**: any other result or exception.

Strings, complex numbers, bfloat16, 8-bit floats and types of fewer than 8 bits are refused in
every operator, but stored bfloat16, 8-bit floats and 4-bit integers can be cast or dequantised.
float16 is computed in float32.

## Totals, and operators with a test that does not pass

| operator | pass | random | refused | wrong |
|---|--:|--:|--:|--:|
{totals}
{partial}

## Operators that pass all their tests, and how many

{complete}

## Operators without such a test

Imported:
{imported}

Refused:
{refused}

## ONNX Runtime's operators

ONNX has no tests for these, so Wingrad's own compare them with ONNX Runtime.
[ONNX](onnx.md#onnx-runtimes-operators) has their limits. All are in the domain `com.microsoft`,
except SimplifiedLayerNormalization.

{microsoft}
"""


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


def judge(case, device="CPU"):
    """("pass" | "refused" | "random" | "wrong", the reason). Only a `WingradError` refuses."""
    try:
        prepared = wg.onnx.Backend.prepare(case.model, device)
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


def operator_of(case):
    """The operator under test. A test of a function's body belongs to that function."""
    name = re.sub(r"_expanded(_ver\d+)?$", "", case.name)
    nodes = _by_name().get(name, case).model.graph.node
    return nodes[0].op_type if len(nodes) == 1 else "Several at once"


@cache
def _by_name():
    return {case.name: case for case in cases()}


def page(verdicts):
    """The coverage table in Markdown, from the verdict on each of `cases()`."""
    by_operator = defaultdict(Counter)
    for case, verdict in zip(cases(), verdicts, strict=True):
        by_operator[operator_of(case)][verdict] += 1
    totals, operators = Counter(verdicts), sorted(by_operator.items())
    complete = [f"{name} {n['pass']}" for name, n in operators if n.keys() == {"pass"}]
    untested = {s.name for s in defs.get_all_schemas() if not s.domain} - by_operator.keys()

    def row(name, counts):
        return f"| {name} | {' | '.join(f'{counts[verdict]:,}' for verdict in VERDICTS)} |"

    def listed(names):
        return textwrap.fill(", ".join(names) + ".", 100)

    return PAGE.format(
        version=onnx.__version__,
        count=len(verdicts),
        totals=row("all", totals),
        partial="\n".join(row(name, n) for name, n in operators if n.keys() != {"pass"}),
        complete=listed(complete),
        imported=listed(sorted(name for name in untested if _is_imported(name))),
        microsoft=listed(sorted(x.rpartition(".")[2] for x in IMPORTERS if not defs.has(x))),
        refused=listed(sorted(name for name in untested if not _is_imported(name))),
    )


def _is_imported(operator):
    schema = defs.get_schema(operator)
    return operator in IMPORTERS or schema.has_function or schema.has_context_dependent_function


def list_failures(pattern):
    verdicts = Counter()
    for case in cases():
        if re.search(pattern, case.name):
            verdict, reason = judge(case)
            verdicts[verdict] += 1
            if reason:
                print(verdict, case.name, " ".join(reason.split())[:240])
    print(dict(verdicts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--page", type=Path)
    arguments = parser.parse_args()
    if arguments.page:
        arguments.page.write_text(page([judge(case)[0] for case in cases()]), encoding="utf-8")
    else:
        list_failures(arguments.pattern)
