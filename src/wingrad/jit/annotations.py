"""The types that older TorchScript code imports from here."""

from typing import Any, Dict, List, Optional, Tuple  # noqa: UP035

__all__ = ["Any", "Dict", "List", "Optional", "Tuple"]
