"""The hardware and the versions that a timing belongs to."""

import platform
import re
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from wingrad import cuda
from wingrad.backends.cpu import runtime
from wingrad.bench.options import WINGRAD, installed_peers


def describe_machine() -> dict[str, Any]:
    peers = installed_peers(converts=False)
    return {
        "processor": _processor(),
        "system": f"{platform.system()} {platform.machine()}",
        "threads": runtime.get_num_threads(),
        "instruction_set": runtime.instruction_set(),
        "inner_product": runtime.uses_inner_product(),
        "has_bfloat16_products": runtime.has_bfloat16_products(),
        "instruction_sets": runtime.instruction_sets(),
        "gpus": [cuda.get_device_name(index) for index in range(cuda.device_count())],
        "versions": {
            WINGRAD: import_module(WINGRAD).__version__,
            "python": platform.python_version(),
            "numpy": metadata.version("numpy"),
        },
        "peers": {str(peer): metadata.version(peer.packages[0]) for peer in peers},
    }


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = (
        re.search(r"^model name\s*: (.+)", cpuinfo.read_text(), re.M) if cpuinfo.exists() else None
    )
    return found[1] if found else platform.processor() or platform.machine()
