"""The networks of transformers, and how it publishes them."""
