"""What the package exports and declares is what it has."""

import ast
import subprocess
import sys
from pathlib import Path

import wingrad as wg
from wingrad.core import methods


def is_alias(node):
    return isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)


def names_defined_in(path, class_name=None):
    classes = [
        node
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef) and class_name in (None, node.name)
    ]
    nodes = [node for definition in classes for node in ast.walk(definition)]
    aliases = {node.targets[0].id for node in nodes if is_alias(node)}
    return aliases | {node.name for node in nodes if isinstance(node, ast.FunctionDef)}


def test_declared_and_registered_methods_agree():
    import wingrad.compositions  # noqa: F401

    folder = Path(methods.__file__).parent
    declared = set().union(*map(names_defined_in, folder.glob("*.py")))
    built_in = names_defined_in(folder.parent / "tensor.py", "Tensor")
    members = vars(wg.Tensor).items()
    present = {name for name, value in members if callable(value) or isinstance(value, property)}
    assert present - built_in == declared


def test_every_exported_name_exists():
    assert [name for name in wg.__all__ if not hasattr(wg, name)] == []


def test_import_loads_nothing_heavy():
    code = "import sys, wingrad; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    heavy = {"PIL", "huggingface_hub", "numpy.random", "rich", "safetensors", "torch"}
    assert not loaded & heavy


def test_the_usual_choice_of_a_device_works():
    device = wg.device("cuda" if wg.cuda.is_available() else "cpu")
    assert wg.ones(1).to(device).device == device


def test_the_stub_names_all_that_is_loaded_on_first_use():
    stub = ast.parse(Path(wg.__file__).with_suffix(".pyi").read_text())
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    declared = {each.asname for node in imports for each in node.names if each.asname}
    for node in imports:
        if node.names[0].name == "*":
            exec(f"from {node.module} import *", starred := {})
            declared |= starred.keys() & set(wg.__all__)
    assert declared == set(wg.__all__)


def test_every_composition_is_found_without_being_listed_first():
    from wingrad import lazy, pytorch

    assert lazy._compositions().keys() - pytorch.names_in("torch") <= lazy._NAMES.keys()
