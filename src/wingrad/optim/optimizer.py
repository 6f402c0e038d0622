"""What all optimisers share: parameter groups, state, and saving both.

A step can be traced into a graph. So whatever changes from step to step, the count of steps too,
is a tensor, and a group's settings are read through `live_numbers`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from numbers import Real
from typing import Any, ClassVar

from wingrad.core.complexes import Complex, pairs_of
from wingrad.core.mode import grad_mode, mode, with_updates
from wingrad.core.overriding import RefusesUncalledOverrides
from wingrad.core.tensor import Tensor
from wingrad.errors import ArgumentError, DTypeError, type_name
from wingrad.ops.creation import graph_of
from wingrad.ops.writes import clear_grad, load, make_donatable
from wingrad.optim.state import restored, snapshot

Group = dict[str, Any]
Params = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]
ParamsT = Params  # PyTorch's name, which users' optimisers import

required = object()  # older optimisers' default for a setting that must be given

_SWITCHES = ("maximize", "nesterov", "amsgrad", "centered", "decoupled_weight_decay")
# Settings that older state dicts lack, ours or PyTorch's.
_LATER = ("foreach", "fused", "capturable", "differentiable", "maximize", "decoupled_weight_decay")


class Optimizer(RefusesUncalledOverrides):
    """Base of the optimisers. `params` lists tensors, or groups: dicts with "params" and settings.

    A subclass defines `step`.
    """

    _shaped_state: ClassVar[tuple[str, ...]] = ()  # the entries that have their parameter's shape

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor | Complex | Mapping | set) or not isinstance(params, Iterable):
            raise DTypeError(
                f"an optimiser takes model.parameters(), or a list of tensors or of groups, "
                f"not a {type(params).__name__}"
            )
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: defaultdict[Any, Any] = defaultdict(dict)
        listed: list[Any] = list(params)
        if not listed:
            raise ArgumentError(
                "the optimiser got no parameters; an iterator such as model.parameters() can be "
                "used only once, and layers in a plain list need nn.ModuleList"
            )
        for group in listed if isinstance(listed[0], dict) else [{"params": listed}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Train more parameters, as of an unfrozen layer. Settings left out take the defaults."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise ArgumentError('a parameter group must be a dict with the key "params"')
        given = param_group["params"]
        if isinstance(given, set):
            raise DTypeError("a group's parameters need an order: pass a list, not a set")
        parameters: list[Any] = [given] if isinstance(given, Tensor | Complex) else list(given)
        names = None
        if parameters and all(isinstance(each, tuple) and len(each) == 2 for each in parameters):
            names, parameters = map(list, zip(*parameters, strict=True))
        parameters = [*map(pairs_of, parameters)]
        seen = {id(parameter) for parameter in self._parameters()}
        for parameter in parameters:
            if not isinstance(parameter, Tensor):
                raise DTypeError(f"only tensors can be optimised, not {type_name(parameter)}")
            if not parameter.is_leaf:
                raise ArgumentError(
                    f"the {parameter._spec} was computed from other tensors, so it cannot be "
                    "optimised; use .detach().requires_grad_()"
                )
            if id(parameter) in seen:
                raise ArgumentError(
                    f"the parameter {parameter._spec} is listed twice, and would be updated twice"
                )
            seen.add(id(parameter))
        for name, value in (self.defaults | param_group).items():
            if value is required:
                raise ArgumentError(f"{name} has no default, and this group does not give it")
        self._check_group(self.defaults | param_group)
        param_group.update(self.defaults | param_group, params=parameters)
        if names:
            param_group["param_names"] = names
        self.param_groups.append(param_group)
        for parameter in parameters:
            if parameter.requires_grad:
                make_donatable(parameter)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients, to which the next backward pass would otherwise add; or zero them."""
        if mode.recorder is not None:
            mode.recorder.depend_on(self._parameters)
        for parameter in self._parameters():
            clear_grad(parameter, set_to_none)

    def minimize(self, loss: Tensor) -> Any:
        """Take one step down the gradient of `loss`. In a graph, return the step, to be fetched."""

        @with_updates
        def descend() -> None:
            self.zero_grad()
            trained = [parameter for parameter in self._parameters() if parameter.requires_grad]
            is_in_graph = mode.recorder is not None and mode.recorder.keeps_tape
            loss.backward(retain_graph=is_in_graph, inputs=trained)
            self.step()

        with graph_of(loss):
            return descend()

    @with_updates
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. Call `closure` first; return its result.

        In an explicit graph, this returns the step, to be fetched.
        """
        if mode.recorder is not None:
            mode.recorder.depend_on(self._structure)
        loss = None
        if closure is not None:
            with grad_mode(True):
                loss = closure()
        with grad_mode(False):
            for group in self.param_groups:
                pairs = [(p, grad) for p in group["params"] if (grad := p.grad) is not None]
                if group.get("maximize"):
                    pairs = [(parameter, -gradient) for parameter, gradient in pairs]
                for parameter, _ in pairs:
                    self._move_state_to(parameter)
                if pairs:
                    self._update(group, pairs)
        return loss

    def _move_state_to(self, parameter: Tensor) -> None:
        """The model may have changed its device since the last step."""
        for name, value in self.state.get(parameter, {}).items():
            if name != "step" and isinstance(value, Tensor) and value.device != parameter.device:
                value.data = value.to(parameter.device)

    def _structure(self) -> list[object]:
        """What decides which ops a step is made of."""
        found: list[object] = []
        for group in self.param_groups:
            found += [group, *group["params"], *map(group.get, _SWITCHES)]
            found += [bool(group.get(name)) for name in ("momentum", "dampening")]
        states = [self.state.get(parameter, {}) for parameter in self._parameters()]
        return found + [state[name] for state in states for name in sorted(state)]

    def _update(self, group: Group, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        """Update the parameters of one group, given with their gradients."""
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    def _check_group(self, group: Group) -> None:
        """Raise if a setting is out of range."""

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the state and the groups, with numbers in place of the parameters."""
        numbers = {parameter: number for number, parameter in enumerate(self._parameters())}
        state = {number: self.state[p] for p, number in numbers.items() if self.state.get(p)}
        # A subclass may keep what belongs to no parameter under a name.
        named = {key: value for key, value in self.state.items() if not isinstance(key, Tensor)}
        return {
            "state": snapshot(state | named),
            "param_groups": [
                deepcopy(group | {"params": [numbers[parameter] for parameter in group["params"]]})
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned. If this raises, nothing has changed."""
        if not isinstance(state_dict, Mapping) or {"state", "param_groups"} - state_dict.keys():
            raise ArgumentError('an optimiser\'s state dict has "state" and "param_groups"')
        # The parameters of an imported model know where 0.1 numbered them.
        upgrades = {vars(each).get("_upgrade_optimizer_state") for each in self._parameters()}
        for upgrade in filter(None, upgrades):
            state_dict = upgrade(state_dict, self.param_groups)
        saved_groups = state_dict["param_groups"]
        saved_sizes, sizes = (
            [len(group["params"]) for group in groups]
            for groups in (saved_groups, self.param_groups)
        )
        if saved_sizes != sizes:
            raise ArgumentError(
                f"the state dict has groups of {saved_sizes} parameters, but this optimiser of "
                f"{sizes}; build it with the same groups as the one that was saved"
            )
        state = self._restored_state(state_dict)
        groups = [
            deepcopy(saved) | {"params": group["params"]}
            for group, saved in zip(self.param_groups, saved_groups, strict=True)
        ]
        before = vars(self).copy()
        try:
            self.__setstate__({"state": defaultdict(dict, state), "param_groups": groups})
            for group in self.param_groups:
                for name in self.defaults.keys() & _LATER:
                    group.setdefault(name, self.defaults[name])
                if missing := sorted(self.defaults.keys() - group.keys()):
                    raise ArgumentError(
                        f"the state dict lacks the settings {missing}; was it saved by another "
                        f"optimiser than {type(self).__name__}?"
                    )
                self._check_group(group)
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise
        self._move_into(before["state"], before["param_groups"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Loading and unpickling end here. Override it to bring an older state up to date."""
        vars(self).update(state)

    def _restored_state(self, state_dict: Mapping[str, Any]) -> dict[Any, Any]:
        numbers = [number for saved in state_dict["param_groups"] for number in saved["params"]]
        parameters = dict(zip(numbers, self._parameters(), strict=True))
        steps: dict[float, Tensor] = {}
        return {
            parameters.get(key, key): (
                restored(saved, parameters[key], self._shaped_state, steps)
                if key in parameters
                else deepcopy(saved)
            )
            for key, saved in state_dict["state"].items()
        }

    def _move_into(self, state: defaultdict[Any, Any], groups: list[Group]) -> None:
        """Put what was loaded into the old tensors and groups, as a graph goes on reading those."""
        for parameter in self._parameters():
            entries = self.state.get(parameter, {})
            for name, new in entries.items():
                old = state.get(parameter, {}).get(name)
                if isinstance(old, Tensor) and isinstance(new, Tensor) and old._spec == new._spec:
                    load(old, new)
                    entries[name] = old
        loaded = dict(self.state)
        state.clear()
        state.update(loaded)
        for group, new_group in zip(groups, self.param_groups, strict=True):
            group.update(new_group)
        self.state, self.param_groups = state, groups

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])


def settings_among(arguments: Mapping[str, Any]) -> Group:
    """The defaults of an optimiser's groups, from the `locals()` of its constructor."""
    if arguments.get("differentiable"):
        raise ArgumentError(
            "differentiable=True is not supported; to differentiate through a step, write it as "
            "p - lr * g, with g from autograd.grad(..., create_graph=True)"
        )
    return {name: x for name, x in arguments.items() if name not in ("self", "params", "__class__")}


def require_non_negative(group: Group, *names: str) -> None:
    for name in names:
        if not isinstance(group[name], Real) or not float(group[name]) >= 0:
            raise ArgumentError(f"{name} must be a number of at least 0, not {group[name]!r}")
