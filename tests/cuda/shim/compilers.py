"""Building a kernel's source twice: with NVRTC to see that it compiles, and for the host to run."""

import ctypes
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

from cuda.bindings import nvrtc

HERE = Path(__file__).parent
BUILT = HERE.parents[2] / "build" / "shim"
ARCHITECTURES = ("sm_80", "sm_90")

_SHARED = ("g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-x", "c++")
_RUNTIME = (*_SHARED, "-O3", "-march=native", "-fno-builtin-memcpy", "-U_FORTIFY_SOURCE")
# Integers wrap on a GPU. Kernels find their symbols in the process, so they link nothing.
_KERNEL = (
    *(*_SHARED, "-Og", "-fwrapv", "-nostdlib", "-w", "-fno-exceptions", "-Wl,-Bsymbolic"),
    *("-fsanitize=address,alignment,integer-divide-by-zero", "-fsanitize-undefined-trap-on-error"),
    *("-fno-gnu-unique", "--param=asan-globals=0"),
)


def _built(command, source, check=lambda: None):
    """The path of a library, which is kept for later runs."""
    path = BUILT / f"{hashlib.sha256(repr((command, source)).encode()).hexdigest()[:32]}.so"
    if not path.exists():
        check()
        BUILT.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        compiler = subprocess.run(
            [*command, "-", "-o", partial],
            input=source,
            text=True,
            capture_output=True,
            env={name: value for name, value in os.environ.items() if name != "LD_PRELOAD"},
        )
        assert not compiler.returncode, compiler.stderr
        partial.replace(path)
    return str(path)


@cache
def runtime_path():
    parts = [(HERE / name).read_text() for name in ("stream.h", "grid.cpp", "cublas.cpp")]
    return _built(_RUNTIME, re.sub('#pragma once|#include "stream.h"', "", "\n".join(parts)))


def compile_for_gpu(source, options, architecture):
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    # CuPy adds the last option to those that it is given.
    options = [*options, f"-arch={architecture}", "--device-as-default-execution-space"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])  # `bytes` may be shared
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()


def compile_kernels(source, options):
    def check():
        for architecture in ARCHITECTURES:
            compile_for_gpu(source, options, architecture)

    exports = (f"SHIM_EXPORT({name})" for name in re.findall(r"^WG_KERNEL (\w+)", source, re.M))
    whole = "\n".join([(HERE / "device.h").read_text(), source, *exports])
    return ctypes.PyDLL(_built(_KERNEL, whole, check))
