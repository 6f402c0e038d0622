"""A program as a picture: Graphviz's dot language, and what the `dot` program makes of it."""

from __future__ import annotations

import html
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, groupby
from pathlib import Path

from wingrad import extras
from wingrad.atomic import FileKind, atomic_write
from wingrad.core.dtype import float32
from wingrad.core.spec import Spec
from wingrad.errors import ArgumentError, FileError, MissingDependencyError
from wingrad.figures import save_picture
from wingrad.graph.ir import Input, Node, Operation, Value
from wingrad.graph.program import Program
from wingrad.graph.showing.folding import Block, Item, Line, items_of, lines_in
from wingrad.graph.showing.listing import Memory
from wingrad.graph.showing.outline import Body, Entry, Outline, Style, content
from wingrad.graph.showing.repeats import common_scope, ranges
from wingrad.text import printable

_FORMATS = ("svg", "png", "pdf", "dot")
_SOURCE = FileKind.matching("a graph that Wingrad drew", rb"// Wingrad graph, format \d")
_SMALL = 40  # a graph of up to this many nodes is drawn with its variables and constants
_MOST_INLINE = 2000  # nodes. Beyond, dot's layout could hold a notebook up for minutes.
_LONGEST_TEXT = 72
_TIMES = "\N{MULTIPLICATION SIGN}"
_STATE = frozenset({"buffer", "gradient", "parameter", "settings", "variable"})
_SETTINGS_DRAWN = frozenset({"dilation", "groups", "stride"})  # of a convolution or a pool

_INPUT, _STATE_OR_CONSTANT, _OTHER = "#ffe9a8", "#ffffff", "#eeeeee"
_CONTROL = "#ffd2a8"
_WINOGRAD, _OTHER_CONVOLUTION = "#bfe8c3", "#c9def7"
_SCOPE_FRAME = 'style=rounded color="#bbbbbb"'
_BLOCK_FRAME = 'style="rounded,filled" color="#8a6fb8" fillcolor="#f6f2fc" penwidth=2'
_BODY_FRAME = 'style="rounded,filled" color="#d9965b" fillcolor="#fff8f0" penwidth=1'
_PREAMBLE = """\
// Wingrad graph, format 1
digraph {
graph [fontname=Helvetica fontsize=11 ranksep=0.25 nodesep=0.35 pad=0.2 labelloc=t]
node [fontname=Helvetica fontsize=11 shape=box style="rounded,filled" color="#777777"
      height=0.3 margin="0.14,0.05"]
edge [fontname=Helvetica fontsize=9 color="#555555" arrowsize=0.6]"""


def draw(
    program: Program,
    path: str | os.PathLike[str],
    memory: Memory | None = None,
    style: Style | None = None,
) -> None:
    kind = Path(path).suffix[1:].lower()
    if kind not in _FORMATS:
        endings = ", ".join(f".{each}" for each in _FORMATS)
        raise ArgumentError(f"cannot draw {os.fspath(path)}: the name must end in one of {endings}")
    source = dot_source(program, memory, style).encode()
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


def dot_source(program: Program, memory: Memory | None = None, style: Style | None = None) -> str:
    picture = _Picture(program, style)
    return "\n".join([_PREAMBLE, *_caption(picture, memory), *picture.statements, "}\n"])


class _Picture:
    """The boxes, frames and arrows of a program."""

    def __init__(self, program: Program, style: Style | None) -> None:
        self._is_small = is_small = len(program.nodes) <= _SMALL
        self.outline = Outline(
            program, style, lambda node: node.is_stable if is_small else node.kind in _STATE
        )
        self._results = {value.node for value in program.outputs}
        self._frames = count()
        self._ids: dict[Node, str] = {}  # a block's repeats share their boxes
        self._skipped: dict[Value, Value] = {}  # for a reshape that is left out, what it reads
        self.lines: list[Line] = []
        boxes = list(self._scoped(self._items(self.outline.entries)))
        self.statements = [*boxes, *self._arrows()]

    def _items(self, entries: Sequence[Entry]) -> list[Item]:
        """A large graph is drawn without its constants, and if it is folded without reshapes."""
        if self.outline.is_brief:
            entries = self._without_reshapes(entries)
        drawn = [
            entry
            for entry in entries
            if self._is_small
            or entry.node in self._results
            or entry.node.inputs
            or not entry.node.is_constant
        ]
        return items_of(drawn, self.outline)

    def _without_reshapes(self, entries: Sequence[Entry]) -> list[Entry]:
        kept = []
        for entry in entries:
            inputs = list(map(self._source, entry.inputs))
            if entry.node.kind == "reshape" and entry.node not in self._results:
                self._skipped[entry.node.output] = inputs[0]
            else:
                residual = entry.residual and self._source(entry.residual)
                kept.append(entry._replace(inputs=inputs, residual=residual))
        return kept

    def _source(self, value: Value) -> Value:
        return self._skipped.get(value, value)

    def _scoped(self, items: Sequence[Item]) -> Iterator[str]:
        """With a frame for each outermost scope, unless there are blocks or bodies to frame."""
        has_frames = any(isinstance(item, Block) or item.first.bodies for item in items)
        if has_frames:
            yield from self._boxes(items)
            return
        for scope, group in groupby(lines_in(items), _scope):
            boxes = list(self._boxes(group))
            title = f"<b>{_escaped(scope)}</b>"
            yield from self._framed(title, _SCOPE_FRAME, boxes) if scope and boxes[1:] else boxes

    def _boxes(self, items: Iterable[Item], scope: str = "") -> Iterator[str]:
        """scope: what the frame around them already says of their names."""
        for item in items:
            if isinstance(item, Block):
                times = f'<font point-size="16"><b>{_TIMES} {item.times}</b></font>'
                shared = common_scope([item.first, item.last]).rpartition("/")[0]
                last = item.last.removeprefix(f"{shared}/")
                title = f"{times}   {_escaped(item.first)} to {_escaped(last)}"
                inner = common_scope([line.first.name for line in lines_in(item.items)])
                boxes = self._boxes(item.items, inner if inner == item.first else scope)
                yield from self._framed(title, _BLOCK_FRAME, boxes)
                continue
            for body in item.first.bodies:
                yield from self._body(body, item.first)
            name = f"n{len(self.lines)}"
            self.lines.append(item)
            self._ids.update((entry.node, name) for entry in item.entries)
            yield self._box(item, scope)

    def _body(self, body: Body, holder: Entry) -> Iterator[str]:
        title = f"<b>{body.title}</b>   {_escaped(holder.name)}"
        scope = common_scope([entry.name for entry in body.entries])
        return self._framed(title, _BODY_FRAME, self._boxes(self._items(body.entries), scope))

    def _framed(self, title: str, style: str, statements: Iterable[str]) -> Iterator[str]:
        yield f"subgraph cluster{next(self._frames)} {{"
        yield f"graph [label=<{title}> labeljust=l {style}]"
        yield from statements
        yield "}"

    def _box(self, line: Line, scope: str) -> str:
        entry, node = line.first, line.first.node
        title = f"<b>{_escaped(_title(line))}</b>"
        left_out = [at for at, value in enumerate(entry.inputs) if value.node not in self._ids]
        if line.algorithm:
            title += f"  [{_escaped(line.algorithm)}]"
        elif len(left_out) == 1 and "kernel" not in entry.settings:
            operand = self.outline.names[entry.inputs[left_out[0]]]
            title += f"  with {_escaped(line.numbers_in(left_out[0]) or operand)}"
        each_shape = [
            ranges(_shape(self.outline.spec_of(each.node.outputs[index])) for each in line.entries)
            for index in range(bool(entry.bodies), len(node.outputs))
        ]
        are_alike = len(each_shape) > 1 and len(set(each_shape)) == 1
        shapes = f"{len(each_shape)} of {each_shape[0]}" if are_alike else ", ".join(each_shape)
        name = entry.name.removesuffix(f"/{_kind(node)}")
        name = name.removeprefix(scope).lstrip("/.") if scope else name
        caption = f'<font color="#555555">{_escaped(name)}</font>   '
        label = _stacked([title, caption * (name not in ("", node.kind)) + _escaped(shapes)])
        is_result = any(each.node in self._results for each in line.entries)
        border = " color=black penwidth=2" if is_result else ""
        return f'{self._ids[node]} [label=<{label}> fillcolor="{_colour(line)}"{border}]'

    def _arrows(self) -> Iterator[str]:
        ids, depths = self._ids, dict[str, int]()
        for line in self.lines:
            head = ids[line.first.node]
            sources = [(self._source(value), style) for value, style in _sources(line)]
            arrows = Counter(
                (ids[value.node], _number_of(value), style)
                for value, style in dict.fromkeys(sources)
                if value.node in ids
            )
            depths[head] = 1 + max((depths.get(tail, 0) for tail, _, _ in arrows), default=0)
            for (tail, number, style), times in arrows.items():
                label = f"{number} {_TIMES} {times}" if times > 1 else number  # from each repeat
                is_on_path = depths.get(tail) == depths[head] - 1  # the longest stays straight
                styles = [style, "weight=8" * is_on_path, label and f'label=" {label}"']
                yield f"{tail} -> {head} [{' '.join(filter(None, styles))}]".removesuffix(" []")


def _number_of(value: Value) -> str:
    """Which of several outputs an arrow carries."""
    return str(value.index) if len(value.node.outputs) > 1 else ""


def _sources(line: Line) -> Iterator[tuple[Value, str]]:
    """The values that a box takes, with the style of each one's arrow."""
    yield from ((value, "") for value in line.first.inputs)
    if line.residual:
        yield line.residual, "style=dashed"
    for body in line.first.bodies:
        yield from ((value, 'color="#d9965b"') for value in body.results)


def _caption(picture: _Picture, memory: Memory | None) -> list[str]:
    """The memory, and a key to what the picture has of colours and dashes."""
    lines = picture.lines
    colours = set(map(_colour, lines))
    key = [
        f'<td bgcolor="{colour}">{meaning}</td>'
        for colour, meaning in ((_WINOGRAD, "Winograd"), (_OTHER_CONVOLUTION, "other convolution"))
        if colour in colours
    ]
    if any(line.residual for line in lines):
        key.append("<td>- - - residual</td>")
    if any(len({each.node.output.spec for each in line.entries}) > 1 for line in lines):
        key.append("<td>a|b, a..b: the repeats differ</td>")
    rows: list[str] = str(memory).split("; ") if memory else []
    rows += map(_escaped, picture.outline.size_key())
    if key:
        rows.append(f'<table border="0" cellspacing="6"><tr>{"".join(key)}</tr></table>')
    return [f"label=<{_stacked(rows)}>"] if rows else []


def _stacked(rows: list[str]) -> str:
    cells = "".join(f"<tr><td>{row}</td></tr>" for row in rows)
    return f'<table border="0" cellspacing="0" cellpadding="1">{cells}</table>'


def _scope(line: Line) -> str:
    """The outermost layer or name scope of a node."""
    path = line.first.name.lstrip("/").rpartition("/")[0]
    return path.partition("/")[0].partition(".")[0]


def _title(line: Line) -> str:
    """Such as "conv 3x3, stride 2 + residual + relu"."""
    entry = line.first
    settings = {name: text for name, text in line.settings.items() if name != "eps"}
    detail = settings.pop("kernel", None)
    if detail:
        settings = {name: text for name, text in settings.items() if name in _SETTINGS_DRAWN}
    if formula := settings.pop("formula", None):
        return ", then ".join(filter(None, [formula, settings.get("reduction")]))
    kind = f"{_kind(entry.node)} {detail or content(entry.node) or ''}"
    title = ", ".join([kind.strip(), *(f"{name} {text}" for name, text in settings.items())])
    residual = f"residual{line.residual_share}" if line.residual else None
    return " + ".join(filter(None, [title, residual, entry.activation]))


def _kind(node: Node) -> str:
    return node.kind.removeprefix("fused_")


def _shape(spec: Spec) -> str:
    sizes = f" {_TIMES} ".join(map(str, spec.shape)) or "scalar"
    if spec.ndim == 1:
        sizes = f"({sizes},)"
    return sizes if spec.dtype is float32 else f"{spec.dtype.name} {sizes}"


def _colour(line: Line) -> str:
    node = line.first.node
    if line.algorithm:
        return _WINOGRAD if "F(" in line.algorithm else _OTHER_CONVOLUTION
    if line.first.bodies:
        return _CONTROL
    if isinstance(node, Operation):
        return _OTHER
    return _INPUT if isinstance(node, Input) and node.kind not in _STATE else _STATE_OR_CONSTANT


def _escaped(text: str) -> str:
    """`text` for an HTML-like label, where dot also gives a backslash a meaning."""
    text = printable(text)
    if len(text) > _LONGEST_TEXT:
        text = f"{text[: _LONGEST_TEXT // 2]}\N{HORIZONTAL ELLIPSIS}{text[-_LONGEST_TEXT // 2 :]}"
    return html.escape(text, quote=False).replace("\\", "\\\\")
