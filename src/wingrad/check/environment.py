"""The hardware and the versions that a report belongs to."""

from __future__ import annotations

import os
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from wingrad.backends.cpu.runtime import available_cores
from wingrad.bench.machine import describe_machine
from wingrad.check.sandbox import Sandbox


def describe_environment(sandbox: Sandbox) -> dict[str, Any]:
    machine = describe_machine()
    packages = ["onnx", *["torch"] * bool(find_spec("torch"))]  # the oracles
    if (package := sandbox.adapter.package) and not sandbox.adapter.is_wingrad:
        packages.append(package)
    # Another runtime does not tell its threads, so what it could go by stands in for them.
    settings = {name: os.environ[name] for name in os.environ if name.endswith("_NUM_THREADS")}
    is_wingrad = sandbox.adapter.is_wingrad
    return {
        "processor": machine["processor"],
        "system": machine["system"],
        "logical_cores": os.cpu_count(),
        "threads": machine["threads"] if is_wingrad else available_cores(),
        "thread_settings": {} if is_wingrad else settings,
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "instruction_set": machine["instruction_set"],
        "instruction_sets": machine["instruction_sets"],
        "versions": machine["versions"] | {name: metadata.version(name) for name in packages},
    }
