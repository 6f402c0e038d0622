"""One file for each family of ops: shape rule, reference kernel and gradient rule side by side."""
