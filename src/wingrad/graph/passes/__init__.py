"""The optimiser. A pass changes a program in place, and returns whether it changed anything."""

from __future__ import annotations

from wingrad.graph.passes.batch_norm import fold_batch_norm
from wingrad.graph.passes.constants import fold_constants
from wingrad.graph.passes.depthwise import fuse_depthwise
from wingrad.graph.passes.elementwise import fuse_elementwise
from wingrad.graph.passes.epilogues import fuse_epilogues
from wingrad.graph.passes.expansion import expand_composites
from wingrad.graph.passes.fusion import fuse
from wingrad.graph.passes.gating import fuse_gates
from wingrad.graph.passes.normalization import fuse_norm_gradients, fuse_normalization
from wingrad.graph.passes.packing import pack_weights_once
from wingrad.graph.passes.pointwise import fuse_prologues, pool_first
from wingrad.graph.passes.pruning import prune
from wingrad.graph.passes.quantized import compute_on_levels, round_early
from wingrad.graph.passes.recurrent import drop_unread_history
from wingrad.graph.passes.rewrites import apply_rewrites
from wingrad.graph.passes.subexpressions import merge_subexpressions
from wingrad.graph.passes.verifier import Verifier
from wingrad.graph.program import Program

PASSES = (
    prune,
    fold_constants,
    merge_subexpressions,
    drop_unread_history,
    apply_rewrites,
    compute_on_levels,
    fuse,
    fold_batch_norm,
    fuse,  # what followed a batch norm now follows a product
    round_early,
    pool_first,
    fuse_normalization,
    fuse_gates,
    expand_composites,
    fuse_elementwise,
    fuse_norm_gradients,
    fuse_epilogues,
    pack_weights_once,
    fuse_depthwise,
    fuse_prologues,
)


def optimize(program: Program) -> Program:
    verifier = Verifier(program)
    for each in PASSES:
        if each(program):
            prune(program)
            verifier.check(after=each.__name__)
    return program
