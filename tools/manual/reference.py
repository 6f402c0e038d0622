"""The API reference: a page of MyST Markdown for each public module, and one for `Tensor`."""

from __future__ import annotations

import inspect
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache

from manual.families import family_of
from manual.surface import TENSOR, Name, surface

FENCE = re.compile(r"(^ *```.*?^ *```$)", re.DOTALL | re.MULTILINE)
# Code in a line, unless it is in a heading or in the text of a link.
CODE = re.compile(r"^#.*|\[[^\]\n]*\]\(|`([^`]+)`", re.MULTILINE)
SHORT_PREFIXES = {"wg": "wingrad", "F": "wingrad.nn.functional", "nn": "wingrad.nn"}
FEW_NAMES = 40  # a page with no more is not divided into families

INTRODUCTION = """# Python API

What PyTorch has takes PyTorch's name and arguments, and [Moving from PyTorch](../docs/pytorch.md)
lists the differences. Beside the arguments shown, a tensor function takes `out=`, and `axis=` and
`keepdims=` for `dim=` and `keepdim=`. The examples take these imports for granted:

```python
import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn, optim
```
"""


def pages() -> dict[str, str]:
    """By the name of the file, without its suffix."""
    owners = sorted(filter(_has_page, surface().walk()), key=lambda name: name.path)
    lines = {"index": _index(owners), **{owner.path: _page(owner) for owner in owners}}
    return {file: "\n".join(page) for file, page in lines.items()}


def linked(text: str, scope: str = "", arguments: Collection[str] = ()) -> str:
    """With links from code such as `wg.cond`, or from a bare name in `scope`, to its entry."""

    def link(code: re.Match[str]) -> str:
        if code[1] is None or code[1] in arguments:
            return code[0]
        first, dot, rest = code[1].removesuffix("()").partition(".")
        start = SHORT_PREFIXES[first] if dot and first in SHORT_PREFIXES else f"{scope}.{first}"
        name = _by_path().get(start + dot + rest)
        return _link(name.original or name, code[1]) if name else code[0]

    parts = FENCE.split(text)
    parts[::2] = [CODE.sub(link, prose) for prose in parts[::2]]
    return "".join(parts)


@cache
def _by_path() -> dict[str, Name]:
    return {name.path: name for name in surface().walk() if _is_shown(name)}


def _has_page(name: Name) -> bool:
    return not name.original and (name.kind == "module" or name.path == TENSOR)


def _is_shown(name: Name) -> bool:
    """An override that adds no words is left to its base class, unless it takes more inputs."""
    if name.doc or not name.is_override:
        return True
    return name.last == "forward" and len(_parameters(name)) > 1


def _short(name: Name) -> str:
    return name.path.replace("wingrad", "wg", 1)


def _link(name: Name, text: str = "") -> str:
    return f"{{py:obj}}`{text or _short(name)} <{_short(name)}>`"


def _index(owners: list[Name]) -> Iterator[str]:
    yield INTRODUCTION
    yield "| page | what it holds |\n|---|---|"
    for owner in owners:
        summary = _summary(owner).replace("|", r"\|")
        yield f"| [{owner.path}]({owner.path}.md) | {summary} |"
    yield from _sidebar([surface(), *surface().members])


def _sidebar(names: list[Name]) -> Iterator[str]:
    if owners := sorted(filter(_has_page, names), key=lambda name: name.path):
        yield "\n```{toctree}\n:hidden:\n"
        for owner in owners:
            yield f"{_short(owner) if owner.path.count('.') < 2 else owner.last} <{owner.path}.md>"
        yield "```"


def _page(owner: Name) -> Iterator[str]:
    yield f"# {owner.path}\n"
    if owner.kind == "module":
        yield f"```{{py:module}} {_short(owner)}\n```\n\n```{{py:currentmodule}} None\n```\n"
        yield _prose(owner)
    else:
        yield from _entry(owner, with_members=False)
    names = sorted(filter(_is_shown, owner.members), key=lambda name: name.last.lower())
    families = defaultdict(list)
    for name in names:
        families[family_of(name) if len(names) > FEW_NAMES else ""].append(name)

    if len(names) > FEW_NAMES:
        yield "| family | names |\n|---|---|"
        for family, members in sorted(families.items()):
            yield f"| {family} | {' '.join(_link(name, name.last) for name in members)} |"
    elif len(names) > 3:
        yield " ".join(_link(name, name.last) for name in names)
    for family, members in sorted(families.items()):
        entries = [line for name in members if not _has_page(name) for line in _entry(name)]
        yield f"\n## {family}\n" if family and entries else ""
        yield from entries
    if owner is not surface():  # whose pages are listed beside it, not beneath it
        yield from _sidebar(owner.members)


def _entry(name: Name, *, with_members: bool = True, depth: int = 0) -> Iterator[str]:
    fence = "`" * (5 - depth)  # an outer fence is longer than those within it
    kind = "data" if name.kind == "module" else name.kind
    yield f"{fence}{{py:{kind}}} {name.last if depth else _short(name)}{_signature(name)}"
    if name.kind == "data" and " at 0x" not in repr(name.value):
        yield f":value: {' '.join(repr(name.value).split())[:80]}"
    yield ""
    if name.original is None:
        yield _prose(name)
    elif name.kind == "method" and name.original.kind == "function":
        yield f"{_link(name.original)} of this tensor. {_summary(name.original)}"
    else:
        yield f"Another name for {_link(name.original)}. {_summary(name.original)}"
    if name.kind == "class" and not name.original and name.bases:
        yield f"Its base class is {_link(name.bases[0])}.\n"
    for member in filter(_is_shown, name.members if with_members else []):
        yield from _entry(member, depth=depth + 1)
    yield f"{fence}\n"


def _prose(name: Name) -> str:
    """The docstring, in which each line `argument: meaning` becomes an item of a list."""
    arguments = {parameter.name for parameter in _parameters(name)}

    def item(line: re.Match[str]) -> str:
        keys = line[1].split(", ")
        listed = ", ".join(f"`{key}`" for key in keys)
        return f"- {listed}: " if arguments.issuperset(keys) else line[0]

    parts = FENCE.split(name.doc)
    parts[::2] = [re.sub(r"(?m)^(\w+(?:, \w+)*): ", item, prose) for prose in parts[::2]]
    scope = name.path if name.kind == "module" else name.path.rpartition(".")[0]
    return linked("".join(parts), scope, {*arguments, name.last}) + "\n"


def _summary(name: Name) -> str:
    return " ".join(_prose(name).partition("\n\n")[0].split())


def _parameters(name: Name) -> list[inspect.Parameter]:
    """Without `self`."""
    if name.kind not in ("class", "function", "method"):
        return []
    try:
        parameters = list(inspect.signature(name.value).parameters.values())
    except ValueError:  # as for an exception
        return []
    has_own_place = bool(parameters) and parameters[0].kind != inspect.Parameter.VAR_POSITIONAL
    return parameters[1:] if name.takes_self and has_own_place else parameters


class _Verbatim(str):
    """Text that `inspect` prints without quotes."""

    __repr__ = str.__str__


def _signature(name: Name) -> str:
    if name.kind not in ("class", "function", "method"):
        return ""
    if name.original and name.original.kind == name.kind:
        return "(...)"

    def annotation(value: object) -> object:
        if value is inspect.Parameter.empty:
            return value
        text = value if isinstance(value, str) else inspect.formatannotation(value)
        return _Verbatim(re.sub(r"\b(?:[a-z_]\w*\.)+(?=\w)", "", text))  # without modules

    def default(value: object) -> object:
        if value is inspect.Parameter.empty:
            return value
        text = getattr(value, "__name__", None) or repr(value).replace("wingrad.", "wg.")
        return _Verbatim("..." if "<" in text else text)

    parameters = [
        each.replace(annotation=annotation(each.annotation), default=default(each.default))
        for each in _parameters(name)
    ]
    returns = getattr(name.value, "__annotations__", {}).get("return") or inspect.Signature.empty
    if hasattr(name.value, "__wrapped__") and "Iterator" in str(returns):
        returns = "ContextManager"
    return str(inspect.Signature(parameters, return_annotation=annotation(returns)))
