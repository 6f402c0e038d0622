"""Times Wingrad beside the peers that are installed, on the same inputs and thread count."""

from wingrad.bench.machine import describe_machine
from wingrad.bench.method import Result, Summary, measure, summarise
from wingrad.bench.options import Options, Suite
from wingrad.bench.suites import cases

__all__ = [
    "Options",
    "Result",
    "Suite",
    "Summary",
    "cases",
    "describe_machine",
    "measure",
    "summarise",
]
