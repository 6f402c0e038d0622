"""Probability distributions to draw from and to score, as in VAEs, policy gradients and mixup.

Each class has a module of its own, under the name that PyTorch code imports it from.
"""

from wingrad import pytorch
from wingrad.distributions import constraints
from wingrad.distributions.bernoulli import Bernoulli
from wingrad.distributions.beta import Beta
from wingrad.distributions.categorical import Categorical
from wingrad.distributions.dirichlet import Dirichlet
from wingrad.distributions.distribution import Distribution
from wingrad.distributions.gamma import Gamma
from wingrad.distributions.gumbel import Gumbel
from wingrad.distributions.independent import Independent
from wingrad.distributions.kl import kl_divergence, register_kl
from wingrad.distributions.multivariate_normal import MultivariateNormal
from wingrad.distributions.normal import Normal
from wingrad.distributions.uniform import Uniform

__all__ = [
    "Bernoulli",
    "Beta",
    "Categorical",
    "Dirichlet",
    "Distribution",
    "Gamma",
    "Gumbel",
    "Independent",
    "MultivariateNormal",
    "Normal",
    "Uniform",
    "constraints",
    "kl_divergence",
    "register_kl",
]

pytorch.mirror(__name__)
