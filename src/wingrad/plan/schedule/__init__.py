"""Renting machines and placing jobs on them, as a problem for the search."""
