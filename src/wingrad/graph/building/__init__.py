"""Recording ops as nodes, and graphs that are built by hand."""
