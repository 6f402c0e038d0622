"""Kernels that the processor would not choose. Each switch holds for the whole process."""

from contextlib import contextmanager

from wingrad.backends.cpu import _native
from wingrad.core.op import plan


@contextmanager
def _switched(exchange, value):
    previous = exchange(value)
    plan.cache_clear()
    try:
        yield
    finally:
        exchange(previous)
        plan.cache_clear()


def emulating_bfloat16():
    return _switched(_native.emulate_bfloat16, True)


def dot_instructions(are_allowed):
    return _switched(_native.allow_dot_instructions, are_allowed)
