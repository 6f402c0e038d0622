"""Input pipelines: from files to tensors."""

from wingrad.data.images import Preprocessing, read_image

__all__ = ["Preprocessing", "read_image"]
