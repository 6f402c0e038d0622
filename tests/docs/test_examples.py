"""The manual's Python and console examples run, in order. A page's blocks share a namespace.

So do the Python blocks of a docstring, which may use `wg`, `nn`, `F` and `optim` without imports.
"""

import re
import shlex
from pathlib import Path

import pytest
from manual.surface import surface
from models.published import RESNET18, hub_file

from wingrad.cli import main
from wingrad.core.op import OPS

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
HUB_NAME = re.compile(r'[" ]((?:timm|sentence-transformers)/[^" ]+)')
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text(encoding="utf-8"))
]
PRELUDE = "import wingrad as wg, wingrad.nn.functional as F; from wingrad import nn, optim"
IS_SLOW = re.compile(r"import torch|timm/|MiniLM|solve_tsp|profiler|Mirrored|TensorBoard|quantize")
OWN_IDEAS = """
    Graph Session Trainer Variable cond conv_algorithm function grad gradients load quantize save
    set_float32_matmul_precision while_loop distribute.MirroredStrategy distribute.Strategy
    interop.accelerate interop.explain interop.from_torch models.from_pretrained onnx.export
    onnx.load plan.solve_tsp profiler.profile train.Callback train.EarlyStopping train.SaveBest
"""
DOCSTRINGS = {
    name.path.removeprefix("wingrad."): name.doc
    for name in surface().walk()
    if not name.original and BLOCK.search(name.doc)
}


@pytest.fixture(autouse=True)
def _forget_the_ops_that_a_page_defines():
    before = set(OPS)
    yield
    for name in set(OPS) - before:
        del OPS[name]


def run_commands(block):
    for line in block.splitlines():
        prompt, program, *arguments = shlex.split(line)
        assert (prompt, program) == ("$", "wingrad")
        if arguments[0] == "train":
            hub_file(RESNET18)
        for name in HUB_NAME.findall(line):
            hub_file(name)
        with pytest.raises(SystemExit) as stopped:
            main(arguments)
        assert stopped.value.code == 0, line


def run_blocks(text, origin, namespace):
    for block in BLOCK.finditer(text):
        if block[1] == "console":
            run_commands(block[2])
            continue
        for name in HUB_NAME.findall(block[2]):
            hub_file(name)
        # With the lines above it left blank, a traceback points into the page.
        source = "\n" * text.count("\n", 0, block.start(2)) + block[2]
        exec(compile(source, origin, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_blocks(page.read_text(encoding="utf-8"), str(page), {"__name__": "example"})


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow if IS_SLOW.search(text) else ())
        for name, text in DOCSTRINGS.items()
    ],
)
def test_the_example_in_a_docstring_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    exec(PRELUDE, namespace)
    run_blocks(DOCSTRINGS[name], f"<the docstring of {name}>", namespace)


def test_wingrads_own_ideas_have_examples():
    assert set(OWN_IDEAS.split()) <= set(DOCSTRINGS)


def test_the_readme_has_examples():
    assert ROOT / "README.md" in PAGES
