"""Which of a model's stored tensors are its weights, and what they are called in a state dict."""
