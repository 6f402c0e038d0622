"""A PyTorch model as a Wingrad module. `conversion.py` has the steps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from wingrad.interop.models import _modules

if TYPE_CHECKING:
    from wingrad.interop.converting.module import ConvertedModule


def from_torch(model: Any, example_inputs: Any) -> ConvertedModule:
    """A Wingrad module that computes what a PyTorch model does, with copies of its weights.

    `example_inputs` is a tensor, a tuple of arguments, or a dict of them by name. The module has
    the model's parameter names and mode, and takes other sizes wherever the model's code does.

    ```python
    import torch

    original = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.Tanh())
    model = wg.interop.from_torch(original, torch.randn(3, 4))
    assert list(model.state_dict()) == list(original.state_dict())
    assert model(wg.randn(5, 4)).shape == (5, 2)
    ```
    """
    _modules(model, "from_torch")
    from wingrad.interop.versions import requiring_known_interfaces

    with requiring_known_interfaces("from_torch"):
        from wingrad.interop.converting.conversion import convert

        return convert(model, example_inputs)
