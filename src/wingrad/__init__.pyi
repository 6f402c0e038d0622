"""For type checkers and editors: all names, including those that `lazy.py` loads on first use."""

from wingrad import accelerator as accelerator
from wingrad import amp as amp
from wingrad import ao as ao
from wingrad import autograd as autograd
from wingrad import backends as backends
from wingrad import compiler as compiler
from wingrad import cuda as cuda
from wingrad import data as data
from wingrad import distribute as distribute
from wingrad import distributed as distributed
from wingrad import distributions as distributions
from wingrad import fft as fft
from wingrad import fx as fx
from wingrad import interop as interop
from wingrad import io as io
from wingrad import jit as jit
from wingrad import linalg as linalg
from wingrad import models as models
from wingrad import nn as nn
from wingrad import onnx as onnx
from wingrad import optim as optim
from wingrad import plan as plan
from wingrad import profiler as profiler
from wingrad import random as random
from wingrad import signal as signal
from wingrad import special as special
from wingrad import testing as testing
from wingrad import train as train
from wingrad import utils as utils
from wingrad.amp import GradScaler as GradScaler
from wingrad.amp import autocast as autocast
from wingrad.amp import get_autocast_dtype as get_autocast_dtype
from wingrad.amp import is_autocast_enabled as is_autocast_enabled
from wingrad.autograd.functional import gradient_function
from wingrad.backends.cpu.runtime import get_num_threads as get_num_threads
from wingrad.backends.cpu.runtime import set_num_threads as set_num_threads
from wingrad.compositions import *
from wingrad.core.public import *
from wingrad.graph import Graph as Graph
from wingrad.graph import Session as Session
from wingrad.graph import Variable as Variable
from wingrad.graph import compile as compile
from wingrad.graph import cond as cond
from wingrad.graph import constant as constant
from wingrad.graph import function as function
from wingrad.graph import gradients as gradients
from wingrad.graph import identity as identity
from wingrad.graph import name_scope as name_scope
from wingrad.graph import placeholder as placeholder
from wingrad.graph import while_loop as while_loop
from wingrad.io import load as load
from wingrad.io import save as save
from wingrad.nn.functional import adaptive_avg_pool1d as adaptive_avg_pool1d
from wingrad.nn.functional import avg_pool1d as avg_pool1d
from wingrad.nn.functional import bilinear as bilinear
from wingrad.nn.functional import celu as celu
from wingrad.nn.functional import channel_shuffle as channel_shuffle
from wingrad.nn.functional import conv1d as conv1d
from wingrad.nn.functional import conv2d as conv2d
from wingrad.nn.functional import conv3d as conv3d
from wingrad.nn.functional import conv_transpose1d as conv_transpose1d
from wingrad.nn.functional import conv_transpose2d as conv_transpose2d
from wingrad.nn.functional import conv_transpose3d as conv_transpose3d
from wingrad.nn.functional import cosine_similarity as cosine_similarity
from wingrad.nn.functional import hardshrink as hardshrink
from wingrad.nn.functional import max_pool1d as max_pool1d
from wingrad.nn.functional import max_pool2d as max_pool2d
from wingrad.nn.functional import max_pool3d as max_pool3d
from wingrad.nn.functional import pairwise_distance as pairwise_distance
from wingrad.nn.functional import pdist as pdist
from wingrad.nn.functional import prelu as prelu
from wingrad.nn.functional import rms_norm as rms_norm
from wingrad.nn.functional import selu as selu
from wingrad.nn.functional import threshold as threshold
from wingrad.nn.functional.twins import batch_norm as batch_norm
from wingrad.nn.functional.twins import dropout as dropout
from wingrad.nn.functional.twins import embedding as embedding
from wingrad.nn.functional.twins import group_norm as group_norm
from wingrad.nn.functional.twins import instance_norm as instance_norm
from wingrad.nn.functional.twins import layer_norm as layer_norm
from wingrad.ops.public import *
from wingrad.quantization import quantize as quantize
from wingrad.train import Trainer as Trainer

__version__: str
grad = gradient_function
