"""Tensor functions that are written in other ops, a file for each family.

They have gradients, trace, export and run on every device at no further cost. The package is
imported on the first use of one of its functions or methods, so that `import wingrad` stays quick.
"""

from wingrad.compositions import complex_structure  # noqa: F401  # it registers complex forms
from wingrad.compositions.aliases import *
from wingrad.compositions.arithmetic import *
from wingrad.compositions.arranging import *
from wingrad.compositions.bessel import *
from wingrad.compositions.calculus import *
from wingrad.compositions.complex_parts import *
from wingrad.compositions.complex_tensor import *
from wingrad.compositions.constructors import *
from wingrad.compositions.descriptions import *
from wingrad.compositions.determinism import *
from wingrad.compositions.diagonals import *
from wingrad.compositions.error_functions import *
from wingrad.compositions.gamma import *
from wingrad.compositions.grids import *
from wingrad.compositions.in_place import *
from wingrad.compositions.logarithms import *
from wingrad.compositions.matrices import *
from wingrad.compositions.moments import *
from wingrad.compositions.order_statistics import *
from wingrad.compositions.placing import *
from wingrad.compositions.products import *
from wingrad.compositions.random_fills import *
from wingrad.compositions.running import *
from wingrad.compositions.searching import *
from wingrad.compositions.spectrograms import *
from wingrad.compositions.strided import *
from wingrad.compositions.tallies import *
from wingrad.compositions.view_forms import *
