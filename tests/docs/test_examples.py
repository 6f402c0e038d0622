"""The manual's Python examples run. The blocks of a page share a namespace, in their order."""

import re
from pathlib import Path

import pytest
from models.published import hub_file

from wingrad.core.op import OPS

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "example"}
    for block in BLOCK.finditer(text):
        for name in HUB_NAME.findall(block[1]):
            hub_file(name)
        # With the lines above it left blank, a traceback points into the page.
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, str(page), "exec"), namespace)


def test_the_readme_has_examples():
    assert ROOT / "README.md" in PAGES
