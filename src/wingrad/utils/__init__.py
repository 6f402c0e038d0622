"""Helpers for training: `data` and `checkpoint`."""
