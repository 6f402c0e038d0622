"""CUDA source as NVRTC takes it: one text, with its definitions and its headers written in."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files

from wingrad.winograd import codegen

BLOCK = 256  # threads
OPTIONS = ("--std=c++17",)

_INCLUDE = re.compile(r'^#include "(.+)"$', re.M)


@cache
def _header(name: str) -> str:
    if name == "winograd_transforms.h":
        return codegen.header().replace("#pragma once", "")
    return files(__package__).joinpath("kernels", name).read_text("utf-8")


def assemble(text: str, **definitions: object) -> str:
    included: set[str] = set()

    def once(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        return _INCLUDE.sub(once, _header(match[1]))

    lines = [f"#define {name} {value}" for name, value in {"kBlock": BLOCK, **definitions}.items()]
    return "\n".join([*lines, _INCLUDE.sub(once, text)])


@cache
def from_file(name: str, **definitions: object) -> str:
    return assemble(f'#include "{name}"', **definitions)
