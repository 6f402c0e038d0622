"""Taking a module's state dict, and loading one."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, cast

from wingrad.core.complexes import pairs_of
from wingrad.core.tensor import Tensor
from wingrad.core.views import Cell, is_entry_of, state_entry
from wingrad.nn.hooks import _Hooks, run_state_hooks
from wingrad.nn.parameter import Parameter
from wingrad.nn.rollback import rollback_on_error
from wingrad.nn.state import (
    ASSIGN,
    EXTRA_STATE,
    IncompatibleKeys,
    conformed,
    extra_state_copy,
    load_state,
    value_fault,
)
from wingrad.ops.writes import load

if TYPE_CHECKING:
    from wingrad.nn.module import Module

# While `state_dict` walks a tree: the cells that it has met, so that tied entries stay tied.
_entry_cells: ContextVar[dict[Cell, Cell] | None] = ContextVar("entry_cells", default=None)


class _Saving(_Hooks):
    """The part of `Module` that deals with state dicts."""

    _version = 1  # of the class's entries in a state dict, for its `_load_from_state_dict`

    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _non_persistent_buffers_set: set[str]

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The present parameters, persistent buffers and extra state.

        A write to an entry reaches the model. Once the model's tensor has changed, the entry keeps
        the old values, to be loaded, saved, copied, printed and compared.

        The result's attribute `_metadata` has each module's `_version`.
        """
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = {}
        local_metadata = {"version": self._version}
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]] = local_metadata
        run_state_hooks(self, "before save", prefix, keep_vars)
        cells = _entry_cells.get()
        token = _entry_cells.set({} if cells is None else cells)
        try:
            self._save_to_state_dict(destination, prefix, keep_vars)
            for name, child in self._modules.items():
                if child is not None:
                    within = f"{prefix}{name}."
                    child.state_dict(destination=destination, prefix=within, keep_vars=keep_vars)
        finally:
            _entry_cells.reset(token)
        run_state_hooks(self, "after save", destination, prefix, local_metadata)
        return destination

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """Add this module's own entries, without its children's."""
        cells = _entry_cells.get()
        for name, tensor in self._own_state().items():
            entry = tensor if keep_vars else state_entry(tensor, {} if cells is None else cells)
            destination[prefix + name] = entry
        if self._overrides("get_extra_state"):
            state = self.get_extra_state()
            destination[prefix + EXTRA_STATE] = state if keep_vars else extra_state_copy(state)

    def _own_state(self) -> dict[str, Tensor]:
        return {
            name: tensor
            for name, tensor in (*self._parameters.items(), *self._buffers.items())
            if tensor is not None and name not in self._non_persistent_buffers_set
        }

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Restore what `state_dict` returned. If this raises, nothing has changed.

        With `assign`, the module's tensors also take the dtype and the device of the entries.
        """
        with rollback_on_error(root := cast("Module", self)):
            return load_state(root, state_dict, strict, assign)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own entries. An override may edit `state_dict`, which is a copy."""
        lists = missing_keys, unexpected_keys, error_msgs
        run_state_hooks(self, "before load", state_dict, prefix, local_metadata, strict, *lists)
        assigns = local_metadata.get(ASSIGN, False)
        targets = {prefix + name: tensor for name, tensor in self._own_state().items()}
        for key, target in targets.items():
            if key not in state_dict:
                continue
            if fault := value_fault(key, value := pairs_of(state_dict[key]), target):
                error_msgs.append(fault)
            elif not is_entry_of(value, target):
                load(target, conformed(value, target, assigns))
        expected = dict.fromkeys(targets)
        if self._overrides("set_extra_state"):
            expected[key := prefix + EXTRA_STATE] = None
            if key in state_dict:
                self.set_extra_state(extra_state_copy(state_dict[key]))
        if strict:
            missing_keys += [key for key in expected if key not in state_dict]
            for key in state_dict:
                if key.startswith(prefix) and key not in expected:
                    name, dot, _ = key.removeprefix(prefix).partition(".")
                    if not dot or self._modules.get(name) is None:
                        unexpected_keys.append(key)

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep more than tensors in the state dict."""
        raise NotImplementedError(f"{type(self).__name__} must define get_extra_state()")

    def set_extra_state(self, state: Any) -> None:
        """Take back what `get_extra_state` returned."""
        raise NotImplementedError(f"{type(self).__name__} must define set_extra_state()")

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(_Saving, method)
