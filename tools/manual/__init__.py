"""Writes the sources of the site: the guides, and a reference made from the imported package."""
