"""Native CPU kernels. Importing this package registers them with their ops."""
