"""Reading `Guards` off PyTorch's environment of symbolic sizes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from wingrad.interop.converting.guards import Guards, size_name
from wingrad.interop.converting.signature import Port
from wingrad.interop.tensors import dtype_of


def guards_of(inputs: Mapping[str, Any]) -> Guards:
    """`inputs` are the fake tensors that were traced, by name."""
    environment = next(iter(inputs.values())).fake_mode.shape_env
    names: dict[Any, Any] = {}

    def declared(size: Any) -> int | str:
        expression = size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
        if expression.is_Integer:
            return int(expression)
        return str(names.setdefault(expression, sympy.Symbol(size_name(len(names)), integer=True)))

    ports = [
        Port(name, dtype_of(x.dtype), (*map(declared, x.shape),)) for name, x in inputs.items()
    ]
    symbols = {expression: name for expression, name in names.items() if expression.is_Symbol}
    assertions = [each for group in environment.deferred_runtime_asserts.values() for each in group]
    facts = [environment.replace(each.expr) for each in (*environment.guards, *assertions)]
    # Those with other symbols are about sizes that depend on data, which the ops check.
    facts = [each for each in facts if each.free_symbols and each.free_symbols <= symbols.keys()]
    facts += [sympy.Eq(name, size) for size, name in names.items() if size not in symbols]
    conditions = (PythonPrinter().doprint(each.xreplace(symbols)) for each in facts)
    return Guards(tuple(ports), tuple(dict.fromkeys(conditions)))
