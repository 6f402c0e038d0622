"""Dataflow graphs over the same ops as eager mode: built by hand, or traced from a function."""

from wingrad.graph.explicit import Graph, constant, gradients, identity, name_scope, placeholder
from wingrad.graph.session import Session
from wingrad.graph.tracing.function import function
from wingrad.graph.variable import Variable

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
