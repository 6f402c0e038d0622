"""Data-parallel training on MPI: the same script on one process, one machine or many."""

from wingrad.distribute.strategy import MirroredStrategy, MultiWorkerMirroredStrategy, Strategy

__all__ = ["MirroredStrategy", "MultiWorkerMirroredStrategy", "Strategy"]
