"""From an optimised program to its results."""
