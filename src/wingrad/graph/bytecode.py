"""Which code a call runs, and which names that code reads and writes."""

from __future__ import annotations

import dis
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from types import CodeType

_READS_ANY_ATTRIBUTE = frozenset({"__dict__", "asdict", "astuple", "attrgetter", "vars"})


@dataclass
class Names:
    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)  # and strings, which `getattr` may take
    methods: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    loads: Counter[str] = field(default_factory=Counter)
    tallied: set[str] = field(default_factory=set)  # the targets of `+=` and `append`
    reflection: set[str] = field(default_factory=set)  # ways to attributes that no code names

    def update(self, other: Names) -> None:
        for kind, names in vars(self).items():
            names.update(getattr(other, kind))

    def is_tally(self, name: str) -> bool:
        """Whether `name` only counts or logs, so that it cannot reach a result."""
        return name in self.tallied and self.loads[name] == 1


@contextmanager
def code_that_runs() -> Iterator[set[int] | None]:
    """Collects the ids of the code objects. None under a profiler, which must keep its place."""
    if sys.getprofile() is not None:
        yield None
        return
    ran: set[int] = set()
    sys.setprofile(lambda frame, event, argument: ran.add(id(frame.f_code)))
    try:
        yield ran
    finally:
        sys.setprofile(None)


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    names, instructions = Names(), dis.get_instructions(code)
    for _, group in groupby(instructions, lambda each: each.positions and each.positions.lineno):
        line = list(group)
        for instruction in line:
            operation, name = instruction.opname, instruction.argval
            if isinstance(name, CodeType):
                names.update(names_in(name))
            elif not isinstance(name, str):
                continue
            elif operation == "IMPORT_NAME":
                names.imports.add(name)
            elif operation.endswith(("GLOBAL", "NAME")):
                names.globals.add(name)
            elif operation == "LOAD_METHOD" or "self" in instruction.argrepr.replace(name, ""):
                names.methods.add(name)
            elif operation.endswith(("ATTR", "CONST", "IMPORT_FROM")):
                names.attributes.add(name)
        loaded = _names(line, "LOAD")
        names.loads.update(loaded)
        names.tallied.update(_tallied(line))
        names.reflection.update(_READS_ANY_ATTRIBUTE.intersection(loaded))
        if "getattr" in loaded and not _spells_out_a_name(line):
            names.reflection.add("getattr")
    return names


def _names(line: list[dis.Instruction], verb: str) -> list[str]:
    """What the line loads or stores, apart from local variables."""
    return [
        each.argval
        for each in line
        if each.opname.startswith(verb)
        and isinstance(each.argval, str)
        and not ("FAST" in each.opname or "CLOSURE" in each.opname)
    ]


def _tallied(line: list[dis.Instruction]) -> list[str]:
    """`n` in `a.n += 1` and in `a.n.append(b)`; `n` and `k` in `n["k"] += 1`."""
    operations, arguments = [each.opname for each in line], [each.argval for each in line]
    if "append" in arguments:
        return _names(line[: arguments.index("append")], "LOAD")[-1:]
    if not any(each.argrepr == "+=" for each in line):
        return []
    if "STORE_SUBSCR" in operations and "COPY" in operations:
        return _names(line[: operations.index("COPY")], "LOAD")
    return _names(line, "STORE")


def _spells_out_a_name(line: list[dis.Instruction]) -> bool:
    """Whether the line has a string, and nothing that could build a longer one from it."""
    builds = any(
        each.opname == "BUILD_STRING" or each.argrepr in ("+", "%") or each.argval == "format"
        for each in line
    )
    return not builds and bool(_names(line, "LOAD_CONST"))
