"""Compiling and converting rest on interfaces that PyTorch changes between its versions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from wingrad.errors import MissingDependencyError

SUPPORTED = ("2.13", "2.14")


@contextmanager
def requiring_known_interfaces(feature: str) -> Iterator[None]:
    """Another version may well work. If it does not, the error says which ones do."""
    try:
        yield
    except (AttributeError, ImportError, TypeError) as error:
        if ".".join(torch.__version__.split(".")[:2]) in SUPPORTED:
            raise
        raise MissingDependencyError(
            f"{feature} supports torch {' and '.join(SUPPORTED)}, and the interfaces of torch "
            f"{torch.__version__} differ ({error}); install one of those versions"
        ) from error
