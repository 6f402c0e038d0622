"""What Wingrad takes of a PyTorch model, what stays in PyTorch, and the time that each takes."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from textwrap import fill
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from wingrad.interop.labels import PYTORCH, WINGRAD, Label, listed
from wingrad.interop.layers import is_installed

_CALLS = 3
_WHOLE, _SEEDS = "explain", "explain's own work"
_WIDTH = 100
# PyTorch's wrappers around a compiled graph, whose few operators only pass tensors on.
_WRAPPERS = ("CompiledFunction", "CompiledFunctionBackward")


@dataclass
class Part:
    """A pass that Wingrad runs, or an operator that PyTorch does. The figures are for one call."""

    runner: str  # "Wingrad" or "PyTorch"
    name: str
    reason: str = ""  # why PyTorch runs it
    operators: Counter[str] = field(default_factory=Counter)  # those that Wingrad took
    calls: int = 0
    seconds: float = 0.0
    share: float = 0.0


@dataclass(repr=False)
class Explanation:
    """Print it. What its parts lack of `seconds` is Python, views, and writes to buffers."""

    seconds: float
    parts: list[Part]

    @property
    def left_to_pytorch(self) -> list[str]:
        """The names of the operators that PyTorch computes, the costliest first."""
        return [*dict.fromkeys(part.name for part in self.parts if part.runner == PYTORCH)]

    def share(self, runner: str = WINGRAD) -> float:
        """The fraction of a call's time that `runner` takes."""
        return sum(part.share for part in self.parts if part.runner == runner)

    def __repr__(self) -> str:
        ours, theirs = self.share(WINGRAD), self.share(PYTORCH)
        lines = [
            f"{1e3 * self.seconds:.2f} ms a call: {ours:.0%} in Wingrad, {theirs:.0%} in PyTorch's "
            f"operators, {max(1 - ours - theirs, 0):.0%} in Python, views and writes to buffers",
            "",
            "share       ms  calls  runs in  what",
        ]
        for part in self.parts:
            start = f"{part.share:5.0%} {1e3 * part.seconds:8.2f} {part.calls:6}  {part.runner}  "
            text = f"{part.name}: {part.reason or listed(part.operators)}"
            lines.append(
                fill(text, _WIDTH, initial_indent=start, subsequent_indent=" " * len(start))
            )
        return "\n".join(lines)


def explanation_of(model: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Explanation:
    modules = [*model.modules()] if isinstance(model, torch.nn.Module) else []
    is_compiled = hasattr(model, "_torchdynamo_orig_callable") or any(
        isinstance(each, torch._dynamo.OptimizedModule) or each._compiled_call_impl
        for each in modules
    )
    is_accelerated = not is_compiled and any(map(is_installed, modules))
    run = model if is_compiled or is_accelerated else torch.compile(model, backend="wingrad")
    elsewhere = "accelerate leaves it" if is_accelerated else "outside the captured graphs"

    def call() -> None:
        with torch.profiler.record_function(_WHOLE):
            _differentiate(run(*args, **kwargs))

    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler prints its starts and stops
    with _leaving_no_trace(modules):
        call()
        with torch.autograd.profiler.profile() as profile:
            for _ in range(_CALLS):
                call()
    calls = [event for event in profile.function_events if event.name == _WHOLE]
    return _summary(min(calls, key=_seconds), elsewhere)


@contextmanager
def _leaving_no_trace(modules: list[torch.nn.Module]) -> Iterator[None]:
    held = [(module._buffers, module._buffers.copy()) for module in modules]
    values = [(each, each.clone()) for module in modules[:1] for each in module.buffers()]
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for buffers, originals in held:
            buffers.update(originals)
        for buffer, original in values:
            if buffer.shape != original.shape:
                buffer.data = original
            elif not torch.equal(buffer, original):
                buffer.data.copy_(original)


def _differentiate(result: Any) -> None:
    """The backward pass, if the result has one. No `.grad` changes."""
    with torch.profiler.record_function(_SEEDS):
        outputs = [y for y in tree_leaves(result) if isinstance(y, torch.Tensor) and y.grad_fn]
        seeds = [torch.rand_like(y) for y in outputs]
        steps, pending = set(), [y.grad_fn for y in outputs]
        while pending:
            if (step := pending.pop()) is not None and step not in steps:
                steps.add(step)
                pending += [source for source, _ in step.next_functions]
    if leaves := [step.variable for step in steps if hasattr(step, "variable")]:
        torch.autograd.grad(outputs, leaves, seeds, retain_graph=True, allow_unused=True)


def _seconds(event: Any) -> float:
    return float(event.time_range.elapsed_us()) / 1e6


def _summary(call: Any, elsewhere: str) -> Explanation:
    own = sum(_seconds(event) for event in call.cpu_children if event.name == _SEEDS)
    total, parts = _seconds(call) - own, dict[tuple[str, ...], Part]()
    for label, event in _work_in(call, elsewhere):
        key = label if label.runner == PYTORCH else label[:2]
        part = parts.setdefault(key, Part(*key[:2], reason="".join(key[2:])))
        part.operators += label.operators if label.runner == WINGRAD else Counter()
        part.calls += 1
        part.seconds += _seconds(event)
        part.share = part.seconds / total
    return Explanation(total, sorted(parts.values(), key=lambda part: -part.seconds))


def _work_in(whole: Any, elsewhere: str) -> Iterator[tuple[Label, Any]]:
    for event in whole.cpu_children:
        namespace, _, name = event.name.partition("::")
        if label := Label.parsed(event.name):
            if label.detail:
                yield label, event
        elif name.isidentifier() and hasattr(getattr(torch.ops, namespace), name):
            if whole.name not in _WRAPPERS and _computes(event):
                yield Label(PYTORCH, name, elsewhere), event
        elif event.name != _SEEDS:
            yield from _work_in(event, elsewhere)


def _computes(event: Any) -> bool:
    """Whether it does more than make a view. `reshape` and its kin do if they call a copy."""
    namespace, _, name = event.name.partition("::")
    packet = getattr(getattr(torch.ops, namespace), name, None)
    overloads = [getattr(packet, each) for each in packet.overloads()] if packet else []
    return not any(each.is_view for each in overloads) or any(map(_computes, event.cpu_children))
