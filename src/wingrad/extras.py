"""Importing a package that only one of Wingrad's extras installs, and saying how to install it."""

from __future__ import annotations

import shlex
import shutil
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from wingrad.errors import MissingDependencyError

if TYPE_CHECKING:
    from packaging.requirements import Requirement

# The packages that pip knows by another name.
_DISTRIBUTIONS = {"cupy": "cupy-cuda13x", "python_calamine": "python-calamine", "yaml": "PyYAML"}


def require(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or say whether it is missing, too old or broken, and which command helps."""
    package = module.partition(".")[0]
    name, needed = _DISTRIBUTIONS.get(package, package), _requirements(extra)
    version = _installed_version(name)
    for each in needed:
        if each.name == name and version and not each.specifier.contains(version, prereleases=True):
            raise MissingDependencyError(
                f"{purpose} needs {name}{each.specifier}, but {version} is installed: "
                f"run `{install_command(extra)}`"
            )
    try:
        return import_module(module)
    except Exception as error:  # a broken package may raise anything
        if isinstance(error, ModuleNotFoundError) and error.name == package:
            # The metadata of an editable install may be older than its code.
            wanted = [*map(str, needed), *[name] * all(each.name != name for each in needed)]
            raise MissingDependencyError(
                f"{purpose} needs {package}: run `{pip_command(*wanted)}`"
            ) from None
        # The cause may be another package of the extra, as when mpi4py finds no MPI library.
        absent = [str(each) for each in needed if not _installed_version(each.name)]
        same = [f"{name}=={version}"] if version else []
        command = pip_command("--force-reinstall", *(same + absent or [name]))
        raise MissingDependencyError(
            f"{purpose} needs {package}, which is installed but fails to import "
            f"({type(error).__name__}: {error}); to repair it, run `{command}`"
        ) from error


def install_command(extra: str) -> str:
    """The shell command that installs an extra.

    It lists the extra's own requirements. Given the name of Wingrad, which is not on PyPI, pip
    could fetch somebody else's package.
    """
    return pip_command(*map(str, _requirements(extra)))


def pip_command(*arguments: str) -> str:
    """`pip install` for the running Python, whose environment may have been made without pip."""
    if find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    elif shutil.which("uv"):
        installer = ["uv", "pip", "install", "--python", sys.executable]
    else:
        installer = ["pip", "--python", sys.executable, "install"]
    return shlex.join([*installer, *arguments])


@cache
def _requirements(extra: str) -> list[Requirement]:
    """Those of `extra`, and of the extras that it includes, as the installed Wingrad lists them."""
    from importlib import metadata  # here, as these would slow `import wingrad` down

    from packaging.requirements import Requirement

    found = []
    for each in map(Requirement, metadata.requires("wingrad") or ()):
        if each.marker and each.marker.evaluate({"extra": extra}):
            each.marker = None
            if each.name == "wingrad":
                found += [inner for other in sorted(each.extras) for inner in _requirements(other)]
            else:
                found.append(each)
    return list(dict.fromkeys(found))


def _installed_version(name: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
