"""One file for each family of ops: shape rule, reference kernel and gradient rule side by side.

Importing a family defines its ops. These give Tensor its methods too; the others, such as
convolution, are imported by what uses them.
"""

from wingrad.core import backward  # noqa: F401
from wingrad.ops import inplace, public  # noqa: F401
