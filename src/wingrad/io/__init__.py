"""Weights and checkpoints on disk."""

from wingrad.io.weights import load, save

__all__ = ["load", "save"]
