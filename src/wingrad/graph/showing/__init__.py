"""Listings and drawings of graphs."""
