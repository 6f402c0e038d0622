"""The pages that `make docs` gives to Sphinx."""

import re

import pytest
from manual import commands, reference
from manual.__main__ import ROOT, sidebar

import wingrad as wg


@pytest.fixture(scope="module")
def pages():
    return reference.pages()


def entry(page, name):
    return re.search(rf"(?ms)^(````+){{py:\w+}} {re.escape(name)}\b(.*?)^\1$", page)[2]


@pytest.mark.parametrize("module", [wg, wg.nn, wg.nn.functional, wg.optim, wg.models])
def test_each_public_name_is_in_the_reference(module, pages):
    known = set(re.findall(r"`{py:\w+} ([\w.]+)", "\n".join(pages.values())))
    prefix = module.__name__.replace("wingrad", "wg")
    assert {f"{prefix}.{name}" for name in module.__all__} <= known


def test_an_alias_points_to_its_original(pages):
    assert "<wg.cat>" in entry(pages["wingrad"], "wg.concat")
    assert "<wg.Trainer>" in entry(pages["wingrad.train"], "wg.train.Trainer")
    assert "<wg.exp>" in entry(pages["wingrad.Tensor"], "wg.Tensor.exp")


def test_a_signature_has_what_the_caller_gives(pages):
    assert entry(pages["wingrad.Tensor"], "wg.Tensor.exp").startswith("()")
    assert entry(pages["wingrad.onnx"], "prepare").startswith("(model: ModelProto, device: str")
    assert entry(pages["wingrad.models"], "wg.models.resnet18").startswith("(num_classes: int")


def test_a_function_from_a_factory_is_in_the_family_that_made_it(pages):
    family = pages["wingrad"].partition("{py:function} wg.exp(")[0].rpartition("\n## ")[2]
    assert family.startswith("Mathematical functions")


def test_only_public_names_in_prose_become_links():
    assert reference.linked("`F.relu`") == "{py:obj}`F.relu <wg.nn.functional.relu>`"
    for text in ("`wg.absent`", "## `wg.cond`", "[`wg.cond`](a.md)", "```\n`wg.cond`\n```"):
        assert reference.linked(text) == text


def test_the_commands_have_their_options():
    section = commands.page().partition("## wingrad quantize")[2].partition("\n## ")[0]
    assert "| `--data" in section


def test_the_readme_puts_every_page_in_the_sidebar():
    listed = re.findall(r"<(docs/.*)>", sidebar((ROOT / "README.md").read_text(encoding="utf-8")))
    assert sorted(listed) == sorted(f"docs/{page.stem}" for page in ROOT.glob("docs/*.md"))
