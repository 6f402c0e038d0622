"""Build step: write the Winograd transforms to the header named on the command line."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

# An empty stand-in for the package, whose own __init__ needs NumPy and the build does not have it.
package = sys.modules["wingrad"] = ModuleType("wingrad")
package.__path__ = [str(Path(__file__).parents[1] / "src" / "wingrad")]

Path(sys.argv[1]).write_text(import_module("wingrad.winograd.codegen").header())
