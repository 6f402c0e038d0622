# ruff: noqa: N999
"""PyTorch's extension, which libraries probe for features as they are imported."""


def _log_api_usage_once(event: str) -> None:
    """Wingrad keeps no statistics of its use."""
