"""A user's own model: as a whole, under the relations, and node by node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, checker, external_data_helper, inliner, numpy_helper

from wingrad.check.case import Case, is_float, reads
from wingrad.check.domain import UndefinedError
from wingrad.check.findings import described
from wingrad.check.options import Level
from wingrad.check.oracle import Oracle
from wingrad.check.session import Session
from wingrad.check.shrink import window
from wingrad.check.verdict import Status
from wingrad.core.op import Array
from wingrad.errors import ArgumentError, FileError, WingradError
from wingrad.onnx.arrays import inputs_for
from wingrad.onnx.body import in_order
from wingrad.onnx.files import read_model
from wingrad.onnx.signature import Port

WHOLE = "the whole model"
_RELATIONS = ("unoptimised", "repetition", "batch_splitting")
_PIECE_LENGTHS = {Level.UNIT: 1, Level.INTEGRATION: 3}


class _Piece(NamedTuple):
    level: Level
    chain: list[NodeProto]

    @property
    def subject(self) -> str:
        return " > ".join(node.op_type for node in self.chain)

    @property
    def origin(self) -> str:
        return f"{'the nodes up to' if self.chain[1:] else 'node'} {described(self.chain[-1])}"


class UserModel:
    def __init__(
        self,
        path: str,
        inputs: Sequence[str] = (),
        batch: int | None = None,
        size: tuple[int, int] | None = None,
        seed: int = 0,
    ) -> None:
        """Without `inputs`, they are made up from the other arguments."""
        self.path, self.has_failed = path, False
        try:
            model = _read(Path(path))
            graph = (inliner.inline_local_functions(model) if model.functions else model).graph
            constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
            nodes = in_order(list(graph.node), lambda node: (reads(node), node.output), described)
            ports = [Port.of(each) for each in graph.input if each.name not in constants]
        except (WingradError, ValueError, OSError, checker.ValidationError) as error:
            raise FileError(f"cannot load {path}: {error}") from None
        has_free_batch = all(p.shape and not isinstance(p.shape[0], int) for p in ports)

        def feeds(batch: int | None) -> dict[str, Array]:
            arrays = inputs_for(ports, inputs, batch, size, seed)
            return {port.name: _fitted(port, x) for port, x in zip(ports, arrays, strict=True)}

        self.timed_inputs = list(feeds(batch).values())
        self.case = Case(
            nodes,
            feeds(batch or (2 if has_free_batch else None)),  # one sample hides a mix-up of them
            constants,
            [each.name for each in graph.output],
            {"" if o.domain == "ai.onnx" else o.domain: o.version for o in model.opset_import},
            has_free_batch=has_free_batch,
            source=model,
        )

    @cached_property
    def oracle(self) -> Oracle:
        remedy = "only `--level performance` can do without it"
        try:
            oracle = Oracle.of(self.case, is_strict=False)
        except UndefinedError as error:
            raise ArgumentError(f"the oracle cannot run {self.path}: {error}; {remedy}") from None
        for name in self.case.outputs:
            if oracle.dtypes.get(name) is None or oracle.dtypes[name].kind not in "biuf":
                raise ArgumentError(
                    f"the oracle compares tensors of numbers, and the output {name!r} of "
                    f"{self.path} is none; {remedy}"
                )
        return oracle

    def plan_whole(self, session: Session) -> None:
        for level in session.options.levels:
            if level is not Level.UNIT:
                session.results.plan(level, WHOLE)

    def plan_pieces(self, session: Session) -> None:
        for piece in self._pieces(session.options.levels):
            session.results.plan(piece.level, piece.subject, piece.origin)

    def check_whole(self, session: Session) -> None:
        levels = session.options.levels
        for level, relations in ((Level.SYSTEM, ()), (Level.INTEGRATION, _RELATIONS)):
            if level in levels and not self.has_failed:
                status = session.check(level, WHOLE, self.case, self.oracle, relations)
                self.has_failed = status is Status.FAIL
        samples = {len(x) for x in self.case.feeds.values() if x.ndim}
        if Level.INTEGRATION in levels and self.case.has_free_batch and samples == {1}:
            session.results.notes.append("one sample cannot be split; give a batch of several")

    def check_pieces(self, session: Session) -> None:
        """Each node alone and at the end of a short chain, on the oracle's inputs.

        A deep model's tolerance is wide, and a piece's is not. A chain can still be fused.
        """
        case = replace(self.case, has_free_batch=False)
        used = {*case.outputs, *(name for node in case.nodes for name in reads(node))}
        for piece in self._pieces(session.options.levels):
            if session.is_over:
                return
            outputs = [name for name in piece.chain[-1].output if name in used]
            cut = window(case, self.oracle, piece.chain, outputs)
            session.check(piece.level, piece.subject, cut, Oracle.of(cut, False), (), piece.origin)

    def _pieces(self, levels: Sequence[Level]) -> Iterator[_Piece]:
        for level, length in _PIECE_LENGTHS.items():
            if level in levels:
                nodes = [n for n in self.case.changed().nodes if _has_only_arrays(n, self.oracle)]
                makers = {name: node for node in nodes for name in node.output}
                chains = (_chain(node, makers, length) for node in nodes)
                yield from (_Piece(level, each) for each in chains if len(each) >= min(length, 2))


def _chain(last: NodeProto, makers: Mapping[str, NodeProto], length: int) -> list[NodeProto]:
    chain = [last]
    while len(chain) < length and (made := [n for n in reads(chain[0]) if n in makers]):
        chain.insert(0, makers[made[0]])
    return chain


def _has_only_arrays(node: NodeProto, oracle: Oracle) -> bool:
    dtypes = [oracle.dtypes.get(n) for n in (*reads(node), *filter(None, node.output))]
    return bool(reads(node)) and all(each is not None and each.kind in "biuf" for each in dtypes)


def _read(path: Path) -> ModelProto:
    model = read_model(path)
    if not model.opset_import:
        raise FileError("it names no opset, so its meaning is not defined; export it again")
    external_data_helper.load_external_data_for_model(model, str(path.parent))
    if model.ByteSize() > checker.MAXIMUM_PROTOBUF:
        raise FileError("the lab takes models of up to 2 GiB; cut a part out with onnx.utils")
    return model


def _fitted(port: Port, x: Array) -> Array:
    """In the declared type. A wrong input must not be blamed on the backend."""
    if port.dtype is None:
        raise ArgumentError(f"the lab feeds tensors, and the input {port} is none")
    declared = x.shape if port.shape is None else port.shape
    if len(declared) != x.ndim or any(
        isinstance(size, int) and size != given
        for size, given in zip(declared, x.shape, strict=True)
    ):
        raise ArgumentError(f"the input {port} cannot take the shape {x.shape}")
    if is_float(x) and not port.dtype.is_floating_point:
        raise ArgumentError(f"the input {port} cannot take {x.dtype}; cast that first")
    return np.array(x, port.dtype.numpy, order="C")
