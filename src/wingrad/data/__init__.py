"""Input pipelines: from files to tensors."""

from wingrad import pytorch
from wingrad.data import transforms
from wingrad.data.collate import default_collate, default_convert
from wingrad.data.datasets import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
    random_split,
)
from wingrad.data.folders import ImageFolder
from wingrad.data.images import read_image
from wingrad.data.loader import DataLoader
from wingrad.data.mnist import KMNIST, MNIST, FashionMNIST
from wingrad.data.preprocessing import Preprocessing
from wingrad.data.samplers import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from wingrad.data.tables import TextTable
from wingrad.data.workers import get_worker_info

__all__ = [
    "KMNIST",
    "MNIST",
    "BatchSampler",
    "ChainDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "FashionMNIST",
    "ImageFolder",
    "IterableDataset",
    "Preprocessing",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "StackDataset",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "TextTable",
    "WeightedRandomSampler",
    "default_collate",
    "default_convert",
    "get_worker_info",
    "random_split",
    "read_image",
    "transforms",
]


pytorch.mirror(__name__)
