"""Importing a package that only one of Wingrad's extras installs."""

from importlib import import_module
from typing import Any

from wingrad.errors import MissingDependencyError


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingDependencyError(
            f'{purpose} needs {module.partition(".")[0]}: run `pip install "wingrad[{extra}]"`'
        ) from error
