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
from wingrad.graph.control.branches import cond
from wingrad.graph.control.loops import while_loop
from wingrad.graph.running.session import Session
from wingrad.graph.tracing.function import function

__all__ = [
    "Graph",
    "Session",
    "Variable",
    "compile",
    "cond",
    "constant",
    "function",
    "gradients",
    "identity",
    "name_scope",
    "placeholder",
    "while_loop",
]

compile = function
