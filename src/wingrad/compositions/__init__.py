"""Tensor functions that are written in other ops, a file for each family.

They have gradients, trace, export and run on every device at no further cost. The package is
imported on the first use of one of its functions or methods, so that `import wingrad` stays quick.
"""

from wingrad.compositions.matrices import *
from wingrad.compositions.products import *
