"""Counts the uses of `torch.*` names in the model files of timm, torchvision and transformers."""

import ast
from collections import Counter
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

MODEL_FILES = {
    "timm": ["models/*.py", "layers/*.py"],
    "torchvision": ["models/**/*.py"],
    "transformers": ["models/*/modeling_*.py"],
}


def imported_names(tree):
    """What each local name stands for, such as "F": "torch.nn.functional"."""
    names = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {each.asname: each.name for each in node.names if each.asname}
            names |= {"torch": "torch"}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
    return {name: path for name, path in names.items() if path.partition(".")[0] == "torch"}


def uses_in(node, names):
    """Each whole dotted name beneath `node` that starts with one of `names`."""
    attributes, root = [], node
    while isinstance(root, ast.Attribute):
        attributes.insert(0, root.attr)
        root = root.value
    if not isinstance(root, ast.Name):
        for child in ast.iter_child_nodes(root):
            yield from uses_in(child, names)
    elif root.id in names:
        yield ".".join([names[root.id], *attributes])


def count_uses(library):
    folder, counts = Path(find_spec(library).origin).parent, Counter()
    for path in (path for pattern in MODEL_FILES[library] for path in folder.glob(pattern)):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        counts.update(uses_in(tree, imported_names(tree)))
    return counts


def is_in_wingrad(name):
    found = import_module("wingrad")
    for part in name.split(".")[1:]:
        if not hasattr(found, part):
            return False
        found = getattr(found, part)
    return True
