"""Prints constraints for pip that hold each dependency in pyproject.toml at its lowest version."""

import re
import tomllib
from itertools import chain
from pathlib import Path

PYPROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
FOR_USERS = [
    *PYPROJECT["build-system"]["requires"],
    *PYPROJECT["project"]["dependencies"],
    *chain(*PYPROJECT["project"]["optional-dependencies"].values()),
]
FOR_DEVELOPERS = [
    line for line in chain(*PYPROJECT["dependency-groups"].values()) if isinstance(line, str)
]


def floors():
    found = (re.match(r"([\w.-]+).*>=([\w.]+)", line) for line in FOR_USERS + FOR_DEVELOPERS)
    return sorted({match.groups() for match in found if match})


if __name__ == "__main__":
    for name, version in floors():
        print(f"{name}=={version}")
