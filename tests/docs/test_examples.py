"""The manual's Python and console examples run, in order. A page's blocks share a namespace."""

import re
import shlex
from pathlib import Path

import pytest
from models.published import hub_file

from wingrad.cli import main
from wingrad.core.op import OPS
from wingrad.recipes.photos import DEFAULT_MODEL

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
HUB_NAME = re.compile(r'"(timm/[^"]+)"')
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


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
            hub_file(DEFAULT_MODEL)
        with pytest.raises(SystemExit) as stopped:
            main(arguments)
        assert stopped.value.code == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "example"}
    for block in BLOCK.finditer(text):
        if block[1] == "console":
            run_commands(block[2])
            continue
        for name in HUB_NAME.findall(block[2]):
            hub_file(name)
        # With the lines above it left blank, a traceback points into the page.
        source = "\n" * text.count("\n", 0, block.start(2)) + block[2]
        exec(compile(source, str(page), "exec"), namespace)


def test_the_readme_has_examples():
    assert ROOT / "README.md" in PAGES
