"""Listings and drawings."""

import re
import shutil
import sys
from xml.etree import ElementTree

import pytest

import wingrad as wg
import wingrad.nn.functional as F
from wingrad import nn, optim
from wingrad.graph.showing.listing import memory_of

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz's dot program")
AWKWARD_NAMES = ['say "hi"', "back\\slash\\", "\\N \\G \\n", "<b>x</b>", "a&amp;b", "}; ]>", "猫"]


def lines_of(graph):
    return [" ".join(line.split()) for line in str(graph).splitlines()]


def dot_of(graph, folder):
    graph.draw(folder / "graph.dot")
    return (folder / "graph.dot").read_text("utf-8")


def boxes_in(source):
    labels = re.findall(r"^n\d+ \[label=<(.*)> fillcolor", source, re.MULTILINE)
    return [" ".join(re.sub("<.*?>", " ", label).split()) for label in labels]


def texts_in(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


@pytest.fixture
def small():
    with wg.Graph() as graph:
        x = wg.placeholder(("batch", 2), name="x")
        (x * wg.Variable([1.0, 2.0], name="w") + wg.constant(0.1, name="c")).sum(1)
    return graph


@pytest.fixture(scope="module")
def resnet():
    traced, x = wg.function(wg.models.resnet18().eval()), wg.zeros(1, 3, 224, 224)
    return traced.graph(x, optimize=False), traced.graph(x)


def test_a_hand_built_graph_is_listed_whole(small):
    assert lines_of(small) == [
        "x float32(batch, 2) = placeholder",
        "w float32(2,) = variable",
        "mul float32(batch, 2) = mul(x, w)",
        "c float32() = constant(0.1)",
        "add float32(batch, 2) = add(mul, c)",
        "sum float32(batch,) = sum(add, axes=(1,))",
        "results: sum",
    ]


def test_a_small_graph_is_drawn_with_its_variables_and_constants(small, tmp_path):
    source = dot_of(small, tmp_path)
    assert {"variable w (2,)", "constant 0.1 c scalar"} < set(boxes_in(source))
    arrows = re.findall(r"n(\d) -> n(\d)", source)
    assert ["".join(arrow) for arrow in arrows] == ["02", "12", "24", "34", "45"]


def test_an_empty_graph_is_seen(tmp_path):
    assert str(wg.Graph()) == "results: none"
    assert boxes_in(dot_of(wg.Graph(), tmp_path)) == []


@pytest.mark.parametrize("source", [wg.constant, wg.Variable])
def test_a_large_graph_without_placeholders_keeps_its_arithmetic(source, tmp_path):
    with wg.Graph() as graph:
        x = source(1.0)
        for _ in range(50):
            x = x.sin()
    assert sum(box.startswith("sin") for box in boxes_in(dot_of(graph, tmp_path))) == 50


def test_optimising_a_resnet_shows_as_fused_convolutions(resnet):
    before, after = map(str, resnet)
    assert [before.count(f"= {op}(") for op in ("conv", "batch_norm", "relu")] == [20, 20, 17]
    assert "batch_norm" not in after
    counts = [after.count(text) for text in ("= fused_conv(", "residual=", "activation=relu")]
    assert counts == [20, 8, 17]
    for line in lines_of(resnet[1]):
        if "fused_conv" in line:
            dense = r"direct|phases, F\(.*\)" if "stride" in line else r"F\(.*\)"
            assert re.search(rf"\[({'direct' if 'kernel=1x1' in line else dense})\]$", line)


def test_a_resnet_is_drawn_without_its_weights(resnet, tmp_path):
    before, after = (dot_of(program, tmp_path) for program in resnet)
    assert len(boxes_in(after)) == 25  # the input, 20 convolutions, 2 pools, a reshape, the head
    assert after.count("style=dashed") == 8
    assert "parameter" not in before + after


def test_layers_in_a_large_explicit_graph_are_drawn_without_their_variables(tmp_path):
    model = nn.Sequential(*(nn.Conv2d(4, 4, 1) for _ in range(20)))
    with wg.Graph() as graph:
        model(wg.placeholder((None, 4, 8, 8))) * 0.5
    boxes = boxes_in(dot_of(graph, tmp_path))
    assert len(boxes) == 22
    assert boxes[-1].startswith("mul with 0.5")


@pytest.mark.parametrize(
    ("algorithm", "dtype", "batch", "ending"),
    [
        ("direct", wg.float32, 1, r"\[direct\]"),
        ("winograd", wg.float32, 1, r"\[F\(\dx\d,3x3\)\]"),
        ("auto", wg.float64, 1, r"\[reference\]"),
        ("auto", wg.float32, None, r"kernel=3x3\)"),
    ],
)
def test_the_algorithm_is_named_where_shapes_are_known(algorithm, dtype, batch, ending):
    with wg.Graph() as graph, wg.conv_algorithm(algorithm):
        F.conv2d(wg.placeholder((batch, 16, 12, 12), dtype), wg.placeholder((16, 16, 3, 3), dtype))
    assert re.search(f"{ending}$", lines_of(graph)[-2])


def test_the_listing_ends_with_the_memory():
    model = nn.Sequential(*(nn.Conv2d(16, 16, 1) for _ in range(6)))
    program = wg.function(model).graph(wg.zeros(1, 16, 16, 16))
    # Each layer makes 16 KiB. Two places take turns, and the result is the caller's.
    assert lines_of(program)[-1] == (
        "activations: 96.0 KiB in all; planned memory: 32.0 KiB, and 16.0 KiB outside the plan"
    )
    assert memory_of(program) == (96 * 1024, 32 * 1024, 16 * 1024)


def test_nodes_with_one_name_are_told_apart():
    def function(x):
        first, second = x.chunk(2)
        return wg.identity(first + 1, "split:0"), wg.identity(second + 1, "a#2")

    program = wg.function(function).graph(wg.zeros(2), optimize=False)
    for node in program.nodes:
        if node.kind == "add":
            node.origin = node.origin._replace(name="a")
    lines = lines_of(program)
    assert "a#2 float32(1,) = add(split:1, constant_1)" in lines
    assert "'a#2' float32(1,) = clone(a#2)" in lines
    assert "'split:0' float32(1,) = clone(a)" in lines


@pytest.mark.parametrize("optimize", [False, True])
def test_a_training_step_is_seen(optimize, tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.MaxPool2d(2))
    optimizer = optim.Adam(model.parameters())
    step = wg.function(lambda x: optimizer.minimize(model(x)[:, 1:].mean()))
    program = step.graph(wg.zeros(2, 3, 8, 8), optimize=optimize)
    assert "conv_weight_grad(" in str(program)
    assert sum(box.startswith("adam") for box in boxes_in(dot_of(program, tmp_path))) == 4


def test_a_fused_run_names_its_ops(tmp_path):
    program = wg.function(lambda x, y: (x * y + y).sqrt()).graph(wg.zeros(8), wg.zeros(8))
    assert lines_of(program)[2].endswith("= fused_elementwise(x, y, formula=mul+add+sqrt)")
    assert boxes_in(dot_of(program, tmp_path))[2].startswith("mul+add+sqrt ")


def test_a_returned_weight_is_shown():
    weight = wg.ones(3)
    program = wg.function(lambda x: (x + 1, weight, weight * 2)).graph(wg.zeros(3))
    assert "results: add, state, mul" in lines_of(program)


@needs_dot
@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_stay_text(name):
    with wg.Graph() as graph:
        x = wg.placeholder((name,), name=name)
        with wg.name_scope(name):
            x.sin().cos()
    texts = [
        text.replace("\N{NO-BREAK SPACE}", " ").strip() for text in texts_in(graph._repr_svg_())
    ]
    # Three shapes, three names, and the frame of the scope.
    assert sum(name.partition("/")[0] in text for text in texts) == 7
    assert name in texts


def test_control_characters_are_escaped_and_long_names_are_cut(tmp_path):
    with wg.Graph() as graph:
        wg.placeholder((None,), name="a\nb\0\x1b\udc80")
        wg.placeholder((), name="x" * 20_000)
    assert len(lines_of(graph)) == 3
    assert all(line.isprintable() for line in lines_of(graph))
    assert all(
        line.isprintable() and len(line) < 500 for line in dot_of(graph, tmp_path).split("\n")
    )


@needs_dot
@pytest.mark.parametrize(
    ("name", "start"), [("g.svg", b"<?xml"), ("g.PNG", b"\x89PNG"), ("g.pdf", b"%PDF")]
)
def test_formats(resnet, tmp_path, name, start):
    resnet[1].draw(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@needs_dot
def test_a_notebook_gets_a_picture(resnet):
    assert "conv 7x7, stride 2 + relu" in texts_in(resnet[1]._repr_svg_())


@pytest.mark.parametrize("command", ["pip install 'graphviz", "apt install graphviz"])
def test_without_graphviz(small, tmp_path, monkeypatch, command):
    if command.startswith("pip"):
        monkeypatch.setitem(sys.modules, "graphviz", None)
    else:
        monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "graph.svg").write_text("earlier")
    with pytest.raises(wg.MissingDependencyError, match=command):
        small.draw(tmp_path / "graph.svg")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
    with pytest.warns(UserWarning, match=command):
        assert small._repr_svg_() is None
    assert len(boxes_in(dot_of(small, tmp_path))) == 6


def test_bad_paths(small, tmp_path):
    with pytest.raises(wg.ArgumentError, match=r"graph\.gif.*\.svg"):
        small.draw(tmp_path / "graph.gif")
    with pytest.raises(wg.FileError, match="there is no folder"):
        small.draw(tmp_path / "absent" / "graph.dot")


def test_a_long_chain_is_seen(tmp_path):
    def chain(x):
        for _ in range(5000):
            x = x.sin()
        return x

    program = wg.function(chain).graph(wg.zeros(2), optimize=False)
    assert str(program).count("= sin(") == dot_of(program, tmp_path).count(" -> ") == 5000
    assert program._repr_svg_() is None
