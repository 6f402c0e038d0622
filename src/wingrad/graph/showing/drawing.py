"""A program as a picture: Graphviz's dot language, and what the `dot` program makes of it."""

from __future__ import annotations

import html
import os
import warnings
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from wingrad import extras
from wingrad.atomic import FileKind, atomic_write
from wingrad.core.dtype import float32
from wingrad.core.spec import Spec
from wingrad.errors import ArgumentError, FileError, MissingDependencyError
from wingrad.figures import save_picture
from wingrad.graph.ir import Input, Node, Operation, Value
from wingrad.graph.program import Program
from wingrad.graph.showing.listing import Memory
from wingrad.graph.showing.outline import Entry, Outline, content
from wingrad.text import printable

_FORMATS = ("svg", "png", "pdf", "dot")
_SOURCE = FileKind.matching("a graph that Wingrad drew", rb"// Wingrad graph, format \d")
_SMALL = 40  # a graph of up to this many nodes is drawn with its variables and constants
_MOST_INLINE = 2000  # nodes. Beyond, dot's layout could hold a notebook up for minutes.
_LONGEST_TEXT = 72
_STATE = frozenset({"buffer", "gradient", "parameter", "settings", "variable"})
_SETTINGS_DRAWN = frozenset({"dilation", "groups", "stride"})  # of a convolution or a pool

_INPUT, _STATE_OR_CONSTANT, _OTHER = "#ffe9a8", "#ffffff", "#eeeeee"
_WINOGRAD, _OTHER_CONVOLUTION = "#bfe8c3", "#c9def7"
_PREAMBLE = """\
// Wingrad graph, format 1
digraph {
graph [fontname=Helvetica fontsize=11 ranksep=0.25 nodesep=0.35 pad=0.2 labelloc=t]
node [fontname=Helvetica fontsize=11 shape=box style="rounded,filled" color="#777777"
      height=0.3 margin="0.14,0.05"]
edge [fontname=Helvetica fontsize=9 color="#555555" arrowsize=0.6]"""


def draw(program: Program, path: str | os.PathLike[str], memory: Memory | None = None) -> None:
    kind = Path(path).suffix[1:].lower()
    if kind not in _FORMATS:
        endings = ", ".join(f".{each}" for each in _FORMATS)
        raise ArgumentError(f"cannot draw {os.fspath(path)}: the name must end in one of {endings}")
    source = dot_source(program, memory).encode()
    if kind == "dot":
        with atomic_write(path, _SOURCE) as temporary:
            temporary.write_bytes(source)
    else:
        save_picture(_render(source, kind), path)


def inline_svg(program: Program, memory: Memory | None = None) -> str | None:
    """The picture for a notebook, or None to have it show the listing."""
    if len(program.nodes) > _MOST_INLINE:
        return None
    try:
        return _render(dot_source(program, memory).encode(), "svg").decode()
    except MissingDependencyError as error:
        warnings.warn(str(error), stacklevel=3)
        return None


def _render(source: bytes, kind: str) -> bytes:
    otherwise = "or draw a .dot file, which needs no Graphviz"
    try:
        graphviz = extras.require("graphviz", "graphviz", f"drawing a .{kind}")
    except MissingDependencyError as error:
        raise MissingDependencyError(f"{error}, {otherwise}") from error.__cause__
    try:
        return bytes(graphviz.pipe("dot", kind, source, quiet=True))
    except graphviz.ExecutableNotFound:
        raise MissingDependencyError(
            f"drawing a .{kind} needs Graphviz's dot program: run `apt install graphviz` or "
            f"`brew install graphviz`, {otherwise}"
        ) from None
    except graphviz.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip()[:500]
        raise FileError(f"dot made no .{kind} ({said}); try another format, {otherwise}") from None


def dot_source(program: Program, memory: Memory | None = None) -> str:
    is_small = len(program.nodes) <= _SMALL
    outline = Outline(program, None if is_small else lambda node: node.kind in _STATE)
    results = {value.node for value in program.outputs}
    entries = [
        entry
        for entry in outline.entries
        if is_small or entry.node in results or entry.node.inputs or not entry.node.is_constant
    ]
    ids = {entry.node: f"n{number}" for number, entry in enumerate(entries)}
    lines = [_PREAMBLE, *_caption(entries, memory)]
    for number, (scope, members) in enumerate(groupby(entries, _scope)):
        boxes = [_box(entry, ids, outline.names, entry.node in results) for entry in members]
        if scope and len(boxes) > 1:
            frame = f'label=<<b>{_escaped(scope)}</b>> labeljust=l style=rounded color="#bbbbbb"'
            boxes = [f"subgraph cluster{number} {{", f"graph [{frame}]", *boxes, "}"]
        lines += boxes
    return "\n".join([*lines, *_arrows(entries, ids), "}\n"])


def _caption(entries: list[Entry], memory: Memory | None) -> list[str]:
    """The memory, and a key to what the picture has of colours and dashes."""
    colours = set(map(_colour, entries))
    key = [
        f'<td bgcolor="{colour}">{meaning}</td>'
        for colour, meaning in ((_WINOGRAD, "Winograd"), (_OTHER_CONVOLUTION, "other convolution"))
        if colour in colours
    ]
    if any(entry.residual for entry in entries):
        key.append("<td>- - - residual</td>")
    rows: list[str] = str(memory).split("; ") if memory else []
    if key:
        rows.append(f'<table border="0" cellspacing="6"><tr>{"".join(key)}</tr></table>')
    return [f"label=<{_stacked(rows)}>"] if rows else []


def _stacked(rows: list[str]) -> str:
    cells = "".join(f"<tr><td>{row}</td></tr>" for row in rows)
    return f'<table border="0" cellspacing="0" cellpadding="1">{cells}</table>'


def _scope(entry: Entry) -> str:
    """The outermost layer or name scope of a node."""
    path = entry.node.name.rpartition("/")[0]
    return path.partition("/")[0].partition(".")[0]


def _box(entry: Entry, ids: dict[Node, str], names: dict[Value, str], is_result: bool) -> str:
    node = entry.node
    title = f"<b>{_escaped(_title(entry))}</b>"
    left_out = [value for value in node.inputs if value.node not in ids]
    if entry.algorithm:
        title += f"  [{_escaped(entry.algorithm)}]"
    elif len(left_out) == 1 and "kernel" not in entry.settings:
        title += f"  with {_escaped(content(left_out[0].node) or names[left_out[0]])}"
    shapes = _escaped(", ".join(_shape(value.spec) for value in node.outputs))
    name = node.name.removesuffix(f"/{_kind(node)}")
    caption = "" if name == node.kind else f'<font color="#555555">{_escaped(name)}</font>   '
    label = _stacked([title, caption + shapes])
    border = " color=black penwidth=2" if is_result else ""
    return f'{ids[node]} [label=<{label}> fillcolor="{_colour(entry)}"{border}]'


def _title(entry: Entry) -> str:
    """Such as "conv 3x3, stride 2 + residual + relu"."""
    settings = {name: text for name, text in entry.settings.items() if name != "eps"}
    detail = settings.pop("kernel", None)
    if detail:
        settings = {name: text for name, text in settings.items() if name in _SETTINGS_DRAWN}
    kind = f"{_kind(entry.node)} {detail or content(entry.node) or ''}"
    title = ", ".join([kind.strip(), *(f"{name} {text}" for name, text in settings.items())])
    residual = "residual" if entry.residual else None
    return " + ".join(filter(None, [title, residual, entry.activation]))


def _kind(node: Node) -> str:
    return node.kind.removeprefix("fused_")


def _shape(spec: Spec) -> str:
    sizes = " \N{MULTIPLICATION SIGN} ".join(map(str, spec.shape)) or "scalar"
    if spec.ndim == 1:
        sizes = f"({sizes},)"
    return sizes if spec.dtype is float32 else f"{spec.dtype.name} {sizes}"


def _colour(entry: Entry) -> str:
    node = entry.node
    if entry.algorithm:
        return _WINOGRAD if "F(" in entry.algorithm else _OTHER_CONVOLUTION
    if isinstance(node, Operation):
        return _OTHER
    return _INPUT if isinstance(node, Input) and node.kind not in _STATE else _STATE_OR_CONSTANT


def _arrows(entries: list[Entry], ids: dict[Node, str]) -> Iterator[str]:
    """An arrow from a node with several outputs has the number of the one that it carries."""
    several = (node.outputs for node in ids if len(node.outputs) > 1)
    numbers = {value: number for outputs in several for number, value in enumerate(outputs)}
    depths: dict[Node, int] = {}
    for entry in entries:
        node = entry.node
        depths[node] = 1 + max((depths.get(value.node, 0) for value in node.inputs), default=0)
        for position, value in enumerate(node.inputs, 1):
            if value.node not in ids:
                continue
            style = []
            if depths[value.node] == depths[node] - 1:
                style.append("weight=8")  # keeps the longest path straight
            if entry.residual and position == len(node.inputs):
                style.append("style=dashed")
            if value in numbers:
                style.append(f'label=" {numbers[value]}"')
            yield f"{ids[value.node]} -> {ids[node]} [{' '.join(style)}]".removesuffix(" []")


def _escaped(text: str) -> str:
    """`text` for an HTML-like label, where dot also gives a backslash a meaning."""
    text = printable(text)
    if len(text) > _LONGEST_TEXT:
        text = f"{text[: _LONGEST_TEXT // 2]}\N{HORIZONTAL ELLIPSIS}{text[-_LONGEST_TEXT // 2 :]}"
    return html.escape(text, quote=False).replace("\\", "\\\\")
