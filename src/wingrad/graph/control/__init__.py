"""Branches and loops: plain Python in eager mode, and in a graph nodes that hold programs."""
