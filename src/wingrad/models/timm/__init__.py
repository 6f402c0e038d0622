"""The networks of timm, and how it publishes them."""
