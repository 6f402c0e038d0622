"""What pyproject.toml declares, and what a user is told when a package is not as declared."""

import ast
import re
import shlex
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from release.floors import FOR_USERS, PYPROJECT, floors

import wingrad as wg
from wingrad import extras

EXTRAS = PYPROJECT["project"]["optional-dependencies"]
DECLARED = {Requirement(line).name for line in FOR_USERS} - {"wingrad"}
SOURCES = [path.read_text() for path in Path(wg.__file__).parent.rglob("*.py")]


def test_every_dependency_has_one_floor():
    pinned = [name for name, _ in floors()]
    assert len(pinned) == len(set(pinned))
    assert set(pinned) >= DECLARED


def test_every_imported_package_is_declared():
    imported = set()
    for source in SOURCES:
        imported.update(re.findall(r'\brequire\(\s*"(\w+)', source))
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                imported.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    peers = {"ncnn", "onnxruntime", "openvino", "pnnx", "torch"}
    # CuPy, onnx and PyTorch choose the versions of cuda.pathfinder, google.protobuf and SymPy.
    imported -= {*sys.stdlib_module_names, *peers, "cuda", "google", "sympy", "wingrad"}
    names = {"PIL": "pillow", "cupy": "cupy-cuda13x", "yaml": "pyyaml"}
    declared = set(map(canonicalize_name, DECLARED))
    assert {canonicalize_name(names.get(name, name)) for name in imported} <= declared


def test_a_bfloat16_initialiser_is_never_taken_for_integers(tmp_path):
    """onnx 1.18 hands over the bits of [1, 2] as these numbers."""
    bits = np.array([16256, 16384], "<u2").tobytes()
    graph = helper.make_graph(
        [helper.make_node("Cast", ["weights"], ["y"], to=TensorProto.FLOAT)],
        "bfloat16",
        [],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [2])],
        [TensorProto(name="weights", data_type=TensorProto.BFLOAT16, dims=[2], raw_data=bits)],
    )
    (tmp_path / "model.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    assert wg.onnx.load(tmp_path / "model.onnx")().tolist() == [1, 2]


def test_no_message_asks_pip_for_wingrad():
    assert not [line for source in SOURCES for line in re.findall(r"install\W+wingrad\b.*", source)]


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_command_for_an_extra_lists_its_requirements(extra):
    def listed(extra):
        for each in map(Requirement, EXTRAS[extra]):
            if each.name == "wingrad":
                yield from (inner for other in each.extras for inner in listed(other))
            else:
                yield each

    words = shlex.split(extras.install_command(extra))
    assert sys.executable in words
    assert set(map(Requirement, words[words.index("install") + 1 :])) == set(listed(extra))


@pytest.mark.parametrize(
    ("pip", "uv", "expected"),
    [
        (True, True, "'/a b/python' -m pip install 'c>=1'"),
        (False, True, "uv pip install --python '/a b/python' 'c>=1'"),
        (False, False, "pip --python '/a b/python' install 'c>=1'"),
    ],
)
def test_the_command_suits_the_environment(pip, uv, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/a b/python")
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "uv").touch(0o700 if uv else 0o600)
    if not pip:
        monkeypatch.setitem(sys.modules, "pip", None)
    assert extras.pip_command("c>=1") == expected


@pytest.mark.parametrize(
    ("version", "code", "message"),
    [
        ("5.4.1", "", r"needs PyYAML>=6, but 5\.4\.1 is installed: run .*'PyYAML>=6'"),
        ("6.0", "import absent", r"fails to import .*'absent'.*--force-reinstall PyYAML==6\.0"),
        ("6.0", "import yaml.absent", r"fails to import .*'yaml\.absent'"),
        ("6.0", "raise OSError('no libyaml')", r"fails to import \(OSError: no libyaml\)"),
    ],
)
def test_an_old_or_broken_package_is_not_called_missing(
    version, code, message, tmp_path, monkeypatch
):
    (tmp_path / "yaml.py").write_text(code)
    (tmp_path / f"pyyaml-{version}.dist-info").mkdir()
    (tmp_path / f"pyyaml-{version}.dist-info/METADATA").write_text(f"Version: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "yaml", raising=False)
    assert metadata.version("PyYAML") == version
    with pytest.raises(wg.MissingDependencyError, match=message):
        extras.require("yaml", "plan", "the planner")
