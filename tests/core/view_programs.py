"""Random programs of views, writes and backward passes, run in PyTorch and in Wingrad.

`python tests/core/view_programs.py 20000` runs that many.

A program is Python source, grown a line at a time beside PyTorch, which gives its shapes. It ends
early at a line that PyTorch refuses, and Wingrad must then refuse that line too.
"""

import random
import re
import sys
import warnings
from collections import Counter
from math import prod

import numpy as np
import torch

import wingrad as wg


def _is_pytorchs_own(error, line):
    """It cannot derive some histories again after a write that it has allowed. Wingrad can."""
    is_stale_view = "its base or another view of its base has been modified inplace" in error
    takes_view_for_leaf = error.startswith("a leaf Variable") and re.search(r"\] [+*]=", line)
    return is_stale_view or takes_view_for_leaf or "backward" in line


def _factors(random, count):
    shape = []
    for _ in range(random.randrange(3)):
        shape.append(random.choice([n for n in range(1, count + 1) if count % n == 0]))
        count //= shape[-1]
    return (*shape, count)


def _key(random, shape):
    items = []
    for size in shape[: random.randint(1, len(shape))]:
        start = random.randrange(size)
        span = f"{start}:{random.randint(start + 1, size)}:{random.choice([1, 1, 2])}"
        integer = random.choice([str(start), str(start - size), f"api.tensor({start})"])
        items.append(random.choice([":", span, span, integer]))
    return ", ".join(["None"] * (random.random() < 0.1) + items)


def _view(random, name, tensor):
    shape, rank = tuple(tensor.shape), tensor.ndim
    axis = random.randrange(max(rank, 1))
    new_shape = _factors(random, prod(shape))
    stretched = (random.choice([1, 2]), *(random.choice([1, 3]) if n == 1 else n for n in shape))
    choices = [
        *(f".{method}()" for method in ("detach", "contiguous", "flatten", "squeeze", "clone")),
        *(f".{method}{new_shape}" for method in ("view", "reshape", "reshape")),
        f".permute({tuple(random.sample(range(rank), rank))})",
        f".unsqueeze({axis})",
        f".expand{stretched}",
        ".data",
    ]
    if rank:
        choices += [f"[{_key(random, shape)}]" for _ in range(5)]
        choices += [
            f".transpose(0, {axis})",
            f".narrow({axis}, {shape[axis] // 2}, 1)",
            f".chunk(2, {axis})[-1]",
            f".unbind({axis})[0]",
        ]
    if rank > 1:
        choices += [".diagonal()", ".mT"]
    return name + random.choice(choices)


class _Writer:
    """Proposes the next line, given PyTorch's variables."""

    def __init__(self, seed):
        self.random, self.variables, self.count = random.Random(seed), {}, 0

    def name(self):
        self.count += 1
        return f"t{self.count}"

    def pick(self, accept=lambda tensor: True):
        names = [name for name, tensor in self.variables.items() if accept(tensor)]
        return self.random.choice(names[-4:] if self.random.random() < 0.5 else names or [None])

    def data(self, shape, requires_grad=False):
        values = np.array([self.random.randint(-8, 8) / 4 for _ in range(prod(shape))])
        listed = values.reshape(shape).tolist()
        return f"api.tensor({listed}, dtype=api.float64, requires_grad={requires_grad})"

    def operand(self, shape, target):
        """PyTorch leaves it undefined what a write reads of its own target's memory."""
        roll, alike = (
            self.random.random(),
            [n for n, t in self.variables.items() if t.shape == shape],
        )
        if roll < 0.2:
            return str(self.random.choice([2.0, -1.0, 0.5]))
        if roll < 0.5 or not alike:
            scale = f" * {self.pick()}.mean()" if roll < 0.4 else ""
            return self.data(shape) + scale
        name = self.random.choice(alike)
        places = [self.variables[n].untyped_storage().data_ptr() for n in (name, target)]
        return f"{name}.clone()" if places[0] == places[1] else name

    def write(self, name):
        tensor, choose = self.variables[name], self.random.choice
        if tensor.ndim and self.random.random() < 0.4:
            key = _key(self.random, tensor.shape)
            part = eval(f"tensor.detach()[{key}]", {"api": torch, "tensor": tensor})
            return (
                f"{name}[{key}] {choose(['=', '=', '+=', '*='])} {self.operand(part.shape, name)}"
            )
        other = self.operand(tensor.shape, name)
        writes = [f" += {other}", f" -= {other}", f".mul_({other})", ".neg_()", ".relu_()"]
        writes += [".zero_()", ".fill_(3)", f".data.add_({other})", f".detach().mul_({other})"]
        writes += [f".copy_({other})"] * (not other[-1].isdigit() or other[0] == "t")
        if tensor.ndim and 0 not in tensor.stride():
            writes += [f"[{name} > 0.3] = 1", f"[[0]] = {self.data(tensor.shape[1:])}"]
        return name + choose(writes)

    def line(self):
        random, roll = self.random, self.random.random()
        if len(self.variables) < 2:
            shape = tuple(random.randint(1, 4) for _ in range(random.randint(1, 3)))
            data = self.data(shape, requires_grad=random.random() < 0.6)
            return f"{self.name()} = {data}{random.choice(['', ' * 1'])}"
        name = self.pick()
        tensor = self.variables[name]
        if roll < 0.36:
            return f"{self.name()} = {_view(random, name, tensor)}"
        if roll < 0.46:
            return f"{self.name()} = {name} * {self.operand(tensor.shape, name)}"
        if roll < 0.8:
            is_leaf = (tensor._base if tensor._is_view() else tensor).is_leaf
            is_untaped = random.random() < (0.9 if is_leaf and tensor.requires_grad else 0.2)
            return "with api.no_grad(): " * is_untaped + self.write(name)
        if roll < 0.84:
            return f"{self.name()} = api.nn.Parameter({name}.detach())"
        if roll < 0.88:
            return self.rebinding()
        if roll < 0.91 and tensor.is_leaf and tensor.grad is not None:
            return random.choice([f"{self.name()} = {name}.grad", f"{name}.grad = None"])
        if not tensor.requires_grad:
            return "pass"
        return f"({name} * {name} * {self.data(tensor.shape)}).sum().backward(retain_graph=True)"

    def rebinding(self):
        """Of a tensor without views: PyTorch would derive those from the wrong memory."""
        bases = [t._base for t in self.variables.values()]
        name, source = self.pick(), self.pick()
        tensor, other = self.variables[name], self.variables[source]
        is_free = tensor.is_leaf and not tensor._is_view() and not any(b is tensor for b in bases)
        is_grad = any(t.is_leaf and t.grad is tensor for t in self.variables.values())
        if not is_free or is_grad or other.numel() != tensor.numel() or 0 in other.stride():
            return "pass"
        return f"{name}.data = {source}.data.reshape({tuple(tensor.shape)})"


def _state(variables):
    state = {}
    for name, tensor in variables.items():
        gradient = tensor.grad if tensor.is_leaf else None
        state[name] = (
            tensor.tolist(),
            tensor.requires_grad,
            gradient is not None and gradient.tolist(),
        )
    return state


def generate(seed):
    """The lines, PyTorch's variables after them, and a further line that PyTorch refuses."""
    writer, lines = _Writer(seed), []
    # The tape keeps values as they were used, where PyTorch would raise after a write to them.
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        for _ in range(writer.random.randint(6, 24)):
            before = _state(writer.variables)
            try:
                line = writer.line()
                exec(line, {"api": torch}, writer.variables)
                _state(writer.variables)
            except RuntimeError as error:
                if "view size is not compatible" in str(error):
                    continue
                return lines, before, None if _is_pytorchs_own(str(error), line) else line
            lines.append(line)
    return lines, _state(writer.variables), None


def _run(lines, variables):
    exec("\n".join(lines), {"api": wg}, variables)


def _after(lines, variables):
    _run(lines, variables)
    return variables


def _require_same(variables, expected):
    actual = _state(variables)
    assert actual.keys() == expected.keys()
    for name, (values, requires_grad, gradient) in expected.items():
        np.testing.assert_allclose(actual[name][0], values, 1e-9, 1e-9, err_msg=name, strict=True)
        assert actual[name][1] == requires_grad, f"{name}.requires_grad"
        assert (actual[name][2] is False) == (gradient is False), f"{name}.grad"
        np.testing.assert_allclose(actual[name][2], gradient, 1e-9, 1e-9, err_msg=f"{name}.grad")


def _require_refused(run, line, variables):
    try:
        run([line], variables)
    except wg.WingradError:
        return
    raise AssertionError(f"PyTorch refuses {line}")


def check(seed):
    """Eagerly; traced as a whole; and with a stretch traced, whose tensors come and go outside."""
    lines, expected, refused = generate(seed)
    choices = random.Random(seed)
    start, stop = sorted(choices.randint(0, len(lines)) for _ in range(2))
    # A traced backward pass stops at tensors that were computed outside the call.
    stop = next((n for n in range(start, stop) if "backward" in lines[n] and start), stop)
    current = {}
    traced = wg.function(lambda lines: _run(lines, current))
    pure = wg.function(lambda lines, given: _after(lines, dict(given)), pure=True)

    def run_traced(lines, variables):
        """The function finds the tensors, and leaves the new ones where it has found those."""
        current.update(variables)
        try:
            traced(lines)
            variables.update(current)
        finally:
            current.clear()

    def run_pure(lines, variables):
        variables.update(pure(tuple(lines), variables))

    # The second of two equal calls reuses the first one's program, or with `pure` its recording.
    ways = [(0, 0, _run), (0, len(lines), run_traced)]
    ways += [(start, stop, run) for run in (run_traced, run_traced, run_pure, run_pure)]
    try:
        for first, last, run in ways:
            variables = _after(lines[:first], {})
            run(lines[first:last], variables)
            _require_same(_after(lines[last:], variables), expected)
            if refused:
                _require_refused(run, refused, variables)
    except Exception as error:
        listed = "\n".join(f"{n:2} {line}" for n, line in enumerate([*lines, f"# {refused}"]))
        error.add_note(f"seed {seed}, with the lines [{first}:{last}] in {run.__name__}:\n{listed}")
        raise
    return "refused at the end" if refused else "computed"


if __name__ == "__main__":
    warnings.simplefilter("error")
    print(Counter(map(check, range(int(sys.argv[1])))))
