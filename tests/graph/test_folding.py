"""Blocks that repeat, in listings, pictures and profiles; and the node names of an ONNX file."""

import json
import random
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import wingrad as wg
from wingrad import nn
from wingrad.graph.showing.drawing import dot_source
from wingrad.graph.showing.folding import Block, items_of, lines_in
from wingrad.graph.showing.listing import listing
from wingrad.graph.showing.naming import restored
from wingrad.graph.showing.outline import Outline, Style
from wingrad.graph.showing.repeats import alternatives, find_repeats, ranges

FOLDED = Style(fold=True)


class InvertedResidual(nn.Module):
    def __init__(self, before, after, kernel):
        super().__init__()
        wide, self.adds = 2 * before, before == after
        self.expand = nn.Conv2d(before, wide, 1)
        self.mix = nn.Conv2d(wide, wide, kernel, 2 - self.adds, kernel // 2, groups=wide)
        self.project = nn.Conv2d(wide, after, 1)

    def forward(self, x):
        y = self.project(self.mix(self.expand(x).relu()).relu())
        return x + y if self.adds else y


@pytest.fixture(scope="module")
def mobile():
    widths = [8, *[16] * 4, *[24] * 5, *[32] * 12]
    blocks = map(InvertedResidual, widths, widths[1:], [3] * 7 + [5] * 14)
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.Sequential(*blocks)).eval()
    with wg.no_grad():
        return wg.function(model).graph(wg.zeros(1, 3, 32, 32))


def lines_of(program):
    return [" ".join(line.split()) for line in listing(program, None, FOLDED).splitlines()]


def as_traced(function, *shapes):
    return wg.function(function).graph(*map(wg.zeros, shapes), optimize=False)


def test_blocks_fold_whatever_their_widths_and_say_how_they_differ(mobile):
    _, _, heading, mix, project, results, *_ = lines_of(mobile)
    assert heading == "x 21: 1.0 to 1.20"
    assert mix.startswith("| 1.0.mix/conv float32(1, 16..64, 4..16, 4..16) = fused_depthwise(^,")
    assert "kernel=3x3|5x5, stride=2|1, padding=1|2, groups=16..64" in mix
    assert "residual=0/conv in 18 of 21" in project
    assert results == "results: 1.20.project/conv"
    assert str(mobile).count("= fused_") == 43


def test_a_picture_has_one_repeat_in_a_frame(mobile):
    source = dot_source(mobile, None, FOLDED)
    assert "\N{MULTIPLICATION SIGN} 21" in source and source.count("subgraph") == 1
    arrows = re.findall(r"n(\d) -> n(\d)( \[style=dashed)?", source)
    assert ["".join(arrow)[:3] for arrow in arrows] == ["01", "12", "23", "13 "]


def test_the_same_ops_wired_otherwise_do_not_fold_together():
    def function(x):
        for layer in range(24):
            first = x.sin()
            second = first.cos()
            x = first - second if layer < 10 else second - first
        return x

    headings = [line for line in lines_of(as_traced(function, 2)) if re.match(r"x \d+:", line)]
    assert [heading.split(":")[0] for heading in headings] == ["x 10", "x 14"]


def test_what_all_layers_read_leaves_the_first():
    def function(x, mask):
        bias = None
        for _ in range(16):
            scores = x.sin()
            bias = mask.log() if bias is None else bias
            x = (scores + bias).cos()
        return x

    lines = lines_of(as_traced(function, 2, 2))
    assert lines[2].startswith("log ") and lines[3].startswith("x 16: sin to ")


@pytest.mark.parametrize("seed", range(20))
def test_folding_hides_no_node_and_no_kind_of_op(seed):
    chance = random.Random(seed)

    def block(depth):
        if not depth:
            return [chance.choice(["sin", "cos", "exp", "tanh"])]
        parts = (block(chance.randrange(depth)) for _ in range(chance.randint(1, 6)))
        return [name for part in parts for name in part] * chance.randint(1, 5)

    def function(x):
        for name in names:
            x = getattr(x, name)()
        return x

    def spelt_out(items):
        for item in items:
            is_block = isinstance(item, Block)
            yield from [*spelt_out(item.items)] * item.times if is_block else [item.first.node.kind]

    names = (block(3) * 3)[:600]
    outline = Outline(as_traced(function, 2), FOLDED)
    items = items_of(outline.entries, outline)
    assert list(spelt_out(items)) == ["argument", *names]
    held = [entry.node for line in lines_in(items) for entry in line.entries]
    assert sorted(held, key=lambda node: node.number) == [each.node for each in outline.entries]


def test_a_block_begins_where_the_cut_is_cheapest():
    kinds = "xbc" + "abc" * 14 + "ay"
    cuts = [kind != "a" for kind in kinds]
    assert find_repeats(kinds, cuts) == [(3, 3, 14)]
    assert find_repeats(kinds[:40], cuts) == []


def test_differences_in_words():
    assert ranges(["(1, 96, 7)", "(1, 1152, 7)", "(1, 144, 14)"]) == "(1, 96..1152, 7|14)"
    assert ranges(["int64(2,)", "float32(2, 3)"]) == "int64(2,)|float32(2, 3)"
    assert alternatives(["3x3", "5x5", "3x3"]) == "3x3|5x5"
    assert alternatives(["1e-05", "0.5", "2.0", "0.25"]) == "1e-05..2.0"


def test_recorded_names_go_back_to_the_files():
    recorded = ["a/Conv/conv", "a/Mean/sum", "a/Mean/div", "If/then/Add/add", "If/cond", "x"]
    recorded.append("a/Conv/reshape_1")
    assert restored(recorded, ["/a/Conv", "/a/Mean", "a", "If", "/then/Add", ""]) == {
        "a/Conv/conv": "/a/Conv",
        "a/Conv/reshape_1": "/a/Conv/reshape_1",
        "a/Mean/sum": "/a/Mean/sum",
        "a/Mean/div": "/a/Mean/div",
        "If/then/Add/add": "/then/Add",
        "If/cond": "If",
    }


@pytest.fixture
def layers(tmp_path):
    """A file of 16 layers that widen, with tokens as its input beside it."""
    nodes = [helper.make_node("Gather", ["table", "tokens"], ["x0"], "/embed/Gather")]
    weights = {"table": np.ones((9, 4), np.float32)}
    for at in range(16):
        weights[f"w{at}"] = np.ones((4 + at, 5 + at), np.float32)
        nodes += [
            helper.make_node("MatMul", [f"x{at}", f"w{at}"], [f"y{at}"], f"/layer.{at}/MatMul"),
            helper.make_node("Softmax", [f"y{at}"], [f"z{at}"], f"/layer.{at}/Softmax"),
            helper.make_node("CumSum", [f"z{at}", "axis"], [f"x{at + 1}"], f"/layer.{at}/CumSum"),
        ]
    weights["axis"] = np.array(0)
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("tokens", TensorProto.INT64, ["length"])],
        [helper.make_tensor_value_info("x16", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, tmp_path / "layers.onnx")
    np.savez(tmp_path / "layers.npz", tokens=[3, 1, 4, 1, 5, 8, 2])
    return tmp_path / "layers.onnx"


def test_the_graph_command_folds_and_keeps_the_files_names(wingrad, layers):
    folded, unfolded = (wingrad("graph", layers, flag)[1] for flag in ("--fold", "--unfold"))
    assert folded == wingrad("graph", layers)[1]
    assert "x 16: /layer.0 to /layer.15" in folded and "float32(7, 5..20)" in folded
    assert (folded.count("= softmax("), unfolded.count("= softmax(")) == (1, 16)
    nodes = json.loads(wingrad("graph", layers, "--json")[1])["nodes"]
    in_file = [node.name for node in onnx.load(layers).graph.node]
    named = [node["outputs"][0]["name"] for node in nodes if node["inputs"]]
    assert named == in_file


def test_the_profile_command_folds_and_keeps_the_files_names(wingrad, layers):
    command = "profile", layers, "--runs", 2, "--top", 100
    folded, unfolded = (wingrad(*command, flag)[1] for flag in ("--fold", "--unfold"))
    assert re.search(r"^/layer.0/Softmax x 16 .* 16 .*\(7, 5\.\.20\)$", folded, re.MULTILINE)
    assert (folded.count("/Softmax"), unfolded.count("/Softmax ")) == (1, 16)
    assert re.search(r"outside native kernels: \d+\.\d%", folded)
    rows = json.loads(wingrad(*command, "--json")[1])["rows"]
    likes = {row["name"]: row["like"] for row in rows}
    assert (likes["/layer.9/MatMul"], likes["/embed/Gather"]) == ("/layer.0/MatMul", "")


def test_a_size_that_depends_on_data_is_shown_by_a_short_name():
    def function(x):
        y = x[x > 0][:1000000][1:][::3]
        for _ in range(50):
            y = y.sin()
        return y

    program = as_traced(function, 5)
    lines = lines_of(program)
    (short,) = re.findall(r"\| sin float32\((s#\d),\) = sin\(\^\)", "\n".join(lines))
    assert lines[-1] == f"{short} = {program.outputs[0].spec.shape[0]}"
    assert f"({short},)" in dot_source(program, None, FOLDED)
