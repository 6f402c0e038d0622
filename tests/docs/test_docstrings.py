"""Every public name has a docstring of its own.

Run as a script, this lists the names that have none, by file. Arguments select files.
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).resolve().parents[2] / "tools"))

from manual.surface import Name, surface


def undocumented(root):
    """By module. An override may rely on its base class's docstring."""
    names = [name for name in root.walk() if name.kind != "data" and not name.original]
    # One docstring on several functions with the same code is their factory's.
    made = {id(name.value): name for name in names if hasattr(name.value, "__code__")}
    uses = Counter((name.value.__code__, name.doc) for name in made.values())
    missing = defaultdict(list)
    for name in names:
        is_generic = uses[getattr(name.value, "__code__", None), name.doc] > 1
        if not name.is_override and (not name.doc or is_generic):
            missing[name.home].append(name.path.removeprefix("wingrad."))
    return dict(sorted(missing.items()))


def test_every_public_name_has_a_docstring():
    assert undocumented(surface()) == {}


def test_an_inherited_or_generic_docstring_does_not_count():
    class Pair(tuple):
        pass

    def make():
        def function():
            """Does something."""

        return function

    members = [Name("m.Pair", Pair, "class")]
    members += [Name(f"m.{key}", make(), "function") for key in "fg"]
    found = undocumented(Name("m", sys, "module", members))
    assert [path for paths in found.values() for path in paths] == ["m.Pair", "m.f", "m.g"]


if __name__ == "__main__":
    for module, paths in undocumented(surface()).items():
        file = module.removeprefix("wingrad.").replace(".", "/")
        if any(part in file for part in sys.argv[1:] or [""]):
            print(f"{file}: {' '.join(paths)}")
