"""Prints constraints for pip that hold each dependency in pyproject.toml at its lowest version."""

import tomllib
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement

PYPROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())


def for_users():
    """What building, running and each extra need, apart from other extras."""
    project = PYPROJECT["project"]
    lines = chain(
        PYPROJECT["build-system"]["requires"],
        project["dependencies"],
        *project["optional-dependencies"].values(),
    )
    return [each for each in map(Requirement, lines) if each.name != project["name"]]


def for_developers():
    lines = chain(*PYPROJECT["dependency-groups"].values())
    return [Requirement(line) for line in lines if isinstance(line, str)]


def pins(requirements):
    """Two floors for one package give two pins, which pip refuses."""
    return sorted(
        {
            f"{requirement.name}=={bound.version}"
            for requirement in requirements
            for bound in requirement.specifier
            if bound.operator == ">="
        }
    )


if __name__ == "__main__":
    print(*pins(for_users() + for_developers()), sep="\n")
