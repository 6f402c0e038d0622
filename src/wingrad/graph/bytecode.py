"""Which names a function's code reads and writes."""

from __future__ import annotations

import dis
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from types import CodeType


@dataclass
class Names:
    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)  # and strings, which `getattr` may take
    methods: set[str] = field(default_factory=set)
    loads: Counter[str] = field(default_factory=Counter)
    tallied: set[str] = field(default_factory=set)  # loaded on a line with `+=` or `append`

    def update(self, other: Names) -> None:
        for kind, names in vars(self).items():
            names.update(getattr(other, kind))

    def is_only_written(self, name: str) -> bool:
        """Whether `name` cannot reach a result, like a count of calls that nothing else reads."""
        return self.loads[name] <= (name in self.tallied)


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    names, instructions = Names(), dis.get_instructions(code)
    for _, line in groupby(instructions, lambda each: each.positions and each.positions.lineno):
        loaded, tallies = [], False
        for instruction in line:
            operation, name = instruction.opname, instruction.argval
            tallies |= name == "append" or instruction.argrepr == "+="
            if isinstance(name, CodeType):
                names.update(names_in(name))
            if not isinstance(name, str) or "FAST" in operation or "CLOSURE" in operation:
                continue
            if operation.startswith("LOAD"):
                loaded.append(name)
            if operation.endswith(("GLOBAL", "NAME")):
                names.globals.add(name)
            elif operation == "LOAD_METHOD" or "self" in instruction.argrepr.replace(name, ""):
                names.methods.add(name)
            elif operation.endswith(("ATTR", "CONST")):
                names.attributes.add(name)
        names.loads.update(loaded)
        names.tallied.update(loaded if tallies else ())
    return names
