"""Gradient clipping, reparametrised weights, and batches of sequences of different lengths."""

from wingrad import pytorch
from wingrad.nn.utils import parametrizations, parametrize, rnn
from wingrad.nn.utils.clip_grad import (
    clip_grad_norm_,
    clip_grad_value_,
    clip_grads_with_norm_,
    get_total_norm,
)
from wingrad.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval
from wingrad.nn.utils.parameters import parameters_to_vector, skip_init, vector_to_parameters
from wingrad.nn.utils.spectral_norm import remove_spectral_norm, spectral_norm
from wingrad.nn.utils.weight_norm import remove_weight_norm, weight_norm

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_grads_with_norm_",
    "fuse_conv_bn_eval",
    "fuse_linear_bn_eval",
    "get_total_norm",
    "parameters_to_vector",
    "parametrizations",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "skip_init",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]

pytorch.mirror(__name__)
