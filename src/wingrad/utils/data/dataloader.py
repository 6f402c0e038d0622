"""The loader of `wg.data`, by PyTorch's path."""

from wingrad.data import DataLoader, default_collate, default_convert, get_worker_info

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]
