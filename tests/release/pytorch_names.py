"""Writes the list of PyTorch's names by which Wingrad tells a gap of its own from a user's typo.

Run it beside the newest PyTorch and torchvision. It keeps the names that the list already has.
"""

import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import torch

LIST = Path(__file__).parents[2] / "src" / "wingrad" / "pytorch" / "names.txt"
MODULES = """accelerator amp ao ao.quantization autograd autograd.functional backends backends.cuda
    backends.cudnn compiler cuda distributed distributions fft fx jit linalg nn nn.attention
    nn.functional nn.init nn.parallel nn.quantized nn.utils nn.utils.rnn onnx optim
    optim.lr_scheduler optim.swa_utils profiler signal.windows special testing utils
    utils.checkpoint utils.data"""
NO_INTERFACE = re.compile("_.*|[A-Z_]{5,}|.*_notes|.*common_args|torch|forward")


def public(owner):
    """Without what a module only imports for its own use, such as `math` or `Optional`."""
    found = {module.name for module in pkgutil.iter_modules(getattr(owner, "__path__", []))}
    for name in dir(owner):
        member = inspect.getattr_static(owner, name, None)
        home = member.__name__ if inspect.ismodule(member) else getattr(member, "__module__", None)
        if (home or "torch").startswith("torch"):
            found.add(name)
    return {name for name in found if not NO_INTERFACE.fullmatch(name)}


if __name__ == "__main__":
    owners = {f"torch.{name}": import_module(f"torch.{name}") for name in MODULES.split()}
    owners |= {"torch": torch, "torch.Tensor": torch.Tensor, "torch.nn.Module": torch.nn.Module}
    for name in "torchvision.transforms", "torchvision.transforms.functional":
        owners[name] = import_module(name)
    known = {line.split()[0]: line.split()[1:] for line in LIST.read_text().splitlines()}
    rows = [[path, *sorted({*known.get(path, ()), *public(owners[path])})] for path in owners]
    LIST.write_text("".join(" ".join(row) + "\n" for row in sorted(rows)))
