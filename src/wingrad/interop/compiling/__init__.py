"""The backend for `torch.compile`. `backend.py` is where it starts."""
