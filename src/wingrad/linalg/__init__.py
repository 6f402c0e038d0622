"""Linear algebra on real matrices, as in `torch.linalg`. Leading dimensions are a batch.

Everything has gradients and traces. Systems and decompositions take float32 or float64, run in
NumPy's LAPACK, on the host for a GPU's tensors too, and have no ONNX form.
"""

from wingrad import pytorch
from wingrad.core.keywords import publish
from wingrad.linalg.factorizations import (
    cholesky,
    cholesky_ex,
    det,
    eigh,
    eigvalsh,
    matrix_rank,
    qr,
    slogdet,
    svd,
    svdvals,
)
from wingrad.linalg.norms import cond, matrix_norm, norm, vector_norm
from wingrad.linalg.products import (
    cross,
    diagonal,
    matrix_exp,
    matrix_power,
    multi_dot,
    vander,
    vecdot,
)
from wingrad.linalg.systems import (
    inv,
    inv_ex,
    lstsq,
    pinv,
    solve,
    solve_ex,
    solve_triangular,
    tensorinv,
    tensorsolve,
)
from wingrad.ops.linalg import matmul
from wingrad.ops.solving import LinAlgError

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "inv_ex",
    "lstsq",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]


publish(globals(), __all__)
pytorch.mirror(__name__)
