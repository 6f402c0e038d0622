"""A regular package, so that it comes before the `kernels` that transformers installs."""
