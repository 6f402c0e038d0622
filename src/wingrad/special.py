"""Special functions, under SciPy's names."""

from wingrad import pytorch
from wingrad.compositions.arithmetic import sinc
from wingrad.compositions.bessel import i0, i0e, i1, i1e
from wingrad.compositions.error_functions import erfc, erfcx, erfinv, log_ndtr, ndtr, ndtri
from wingrad.compositions.gamma import digamma, lgamma, mvlgamma, polygamma
from wingrad.compositions.logarithms import entr, exp2, logit, xlog1py, xlogy
from wingrad.core.keywords import publish
from wingrad.ops.activations import log_softmax, sigmoid, softmax
from wingrad.ops.reductions import logsumexp
from wingrad.ops.unary import erf, expm1, log1p, round

expit, gammaln, multigammaln, psi = sigmoid, lgamma, mvlgamma, digamma
modified_bessel_i0, modified_bessel_i1 = i0, i1

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammaln", "i0",
    "i0e", "i1", "i1e", "log1p", "log_ndtr", "log_softmax", "logit", "logsumexp",
    "modified_bessel_i0", "modified_bessel_i1", "multigammaln", "ndtr", "ndtri", "polygamma", "psi",
    "round", "sinc", "softmax", "xlog1py", "xlogy",
]  # fmt: skip

publish(globals(), __all__)
pytorch.mirror(__name__)
