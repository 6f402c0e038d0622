"""Seeded cases. Each depends only on the seed, its level and its number."""

from wingrad.check.generate.cases import Generated, Generator, network
from wingrad.check.generate.networks import NETWORKS
from wingrad.check.generate.rules import RULES

__all__ = ["NETWORKS", "RULES", "Generated", "Generator", "network"]
