"""NumPy's names for elementwise functions."""

from wingrad.core.tensor import register_method
from wingrad.ops import elementwise, logic, unary

__all__ = [
    "absolute",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "divide",
    "fix",
    "greater",
    "greater_equal",
    "less",
    "less_equal",
    "multiply",
    "negative",
    "not_equal",
    "subtract",
]

absolute = register_method("absolute")(unary.abs)
arccos = register_method("arccos")(unary.acos)
arccosh = register_method("arccosh")(unary.acosh)
arcsin = register_method("arcsin")(unary.asin)
arcsinh = register_method("arcsinh")(unary.asinh)
arctan = register_method("arctan")(unary.atan)
arctan2 = register_method("arctan2")(elementwise.atan2)
arctanh = register_method("arctanh")(unary.atanh)
divide = register_method("divide")(elementwise.div)
fix = register_method("fix")(unary.trunc)
greater = register_method("greater")(logic.gt)
greater_equal = register_method("greater_equal")(logic.ge)
less = register_method("less")(logic.lt)
less_equal = register_method("less_equal")(logic.le)
multiply = register_method("multiply")(elementwise.mul)
negative = register_method("negative")(unary.neg)
not_equal = register_method("not_equal")(logic.ne)
subtract = register_method("subtract")(elementwise.sub)
