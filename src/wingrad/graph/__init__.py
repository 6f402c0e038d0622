"""Dataflow graphs over the same ops as eager mode: built by hand, or traced from a function."""

from wingrad.graph.building.explicit import (
    Graph,
    constant,
    gradients,
    identity,
    name_scope,
    placeholder,
)
from wingrad.graph.building.variable import Variable
from wingrad.graph.running.session import Session
from wingrad.graph.tracing.function import function

__all__ = [
    "Graph",
    "Session",
    "Variable",
    "constant",
    "function",
    "gradients",
    "identity",
    "name_scope",
    "placeholder",
]
