"""Run the GPU tests without a GPU: `python tests/cuda/shim [pytest's options]`.

The kernels run on the host under AddressSanitizer, behind the stand-in for CuPy in this folder.
"""

import os
import subprocess
import sys
from pathlib import Path

from cuda.pathfinder import load_nvidia_dynamic_lib


def library(name):
    return subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()


environment = os.environ | {
    "PYTHONPATH": str(Path(__file__).resolve().parent),
    # The sanitizer must come first, and must find the C++ library for exceptions to work.
    "LD_PRELOAD": f"{library('libasan.so')} {library('libstdc++.so')}",
    # Under the sanitizer NVRTC no longer looks beside itself for its own parts.
    "LD_LIBRARY_PATH": os.path.dirname(load_nvidia_dynamic_lib("nvrtc").abs_path),
    "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:abort_on_error=1"
    ":malloc_context_size=0:alloc_dealloc_mismatch=0:quarantine_size_mb=64",
}
# A report of the sanitizer would be lost if pytest captured the file descriptors.
command = [sys.executable, "-m", "pytest", "--capture=sys", "-m", "gpu", *sys.argv[1:]]
os.execve(sys.executable, command, environment)
