"""Branches and loops, in listings and pictures."""

import json
import re

import wingrad as wg
from wingrad import nn
from wingrad.graph.showing.drawing import dot_source
from wingrad.graph.showing.listing import memory_of


def lines_of(program):
    return [re.sub(r"(?<=\S) +", " ", line) for line in str(program).splitlines()]


def choose(x, y):
    return wg.cond(x.sum() > 0, lambda: x.sin() * y, lambda: y)


def test_branches_read_the_values_around_them_by_name():
    program = wg.function(choose).graph(wg.zeros(2), wg.zeros(2), optimize=False)
    assert lines_of(program)[-7:] == [
        "  then:",
        "    sin float32(2,) = sin(x)",
        "    mul float32(2,) = mul(sin, y)",
        "    results: mul",
        "  else:",
        "    results: y",
        "results: cond:1",
    ]
    assert memory_of(program) is None


def test_a_picture_frames_each_branch():
    program = wg.function(choose).graph(wg.zeros(2), wg.zeros(2), optimize=False)
    source = dot_source(program)
    assert re.findall(r"graph \[label=<<b>(\w+)", source) == ["then", "else"]
    kinds = dict(re.findall(r"^(n\d+) \[label=.*?<b>(\w+)", source, re.MULTILINE))
    arrows = {(kinds[tail], kinds[head]) for tail, head in re.findall(r"(n\d+) -> (n\d+)", source)}
    assert {("argument", "sin"), ("mul", "cond"), ("argument", "cond")} < arrows


def test_a_loop_lists_its_states_and_its_body():
    def double(x, limit):
        return wg.while_loop(lambda y: y.sum() < limit, lambda y: (y + y,), (x,))

    program = wg.function(double).graph(wg.ones(2), wg.ones(()), optimize=False)
    lines = lines_of(program)
    start = lines.index("  each trip:")
    assert re.fullmatch(r"    state float32\(2,\) = argument\((x|clone)\)", lines[start + 1])
    assert lines[start + 2] == "    add float32(2,) = add(state, state)"
    assert any(line.endswith(", limit)") for line in lines[start:])


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 1)

    def forward(self, x):
        return wg.cond(x.sum() > 0, lambda: self.conv(x).relu(), lambda: -x)


def test_the_commands_see_into_a_files_branches(wingrad, tmp_path):
    path = tmp_path / "gated.onnx"
    wg.onnx.export(Gated().eval(), (wg.ones(1, 4, 8, 8),), path)

    def ops_in_first_branch(*flags):
        nodes = json.loads(wingrad("graph", path, "--json", *flags)[1])["nodes"]
        (node,) = [each for each in nodes if each["bodies"]]
        return {each["op"] for each in node["bodies"][0]["nodes"]}

    assert {"conv", "relu"} <= ops_in_first_branch("--no-optimize")
    assert ops_in_first_branch() == {"fused_conv"}
    rows = json.loads(wingrad("profile", path, "--runs", 2, "--json")[1])["rows"]
    assert {"cond", "fused_conv"} <= {row["op"] for row in rows}
