"""A finding as a folder for a bug report: the model, its arrays and a script that stands alone."""

from __future__ import annotations

import ast
import filecmp
import hashlib
import os
import re
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from wingrad.check import relations
from wingrad.check.adapters import adapter_for
from wingrad.check.findings import Finding
from wingrad.check.judge import time_limits
from wingrad.check.options import Options
from wingrad.core.op import Array
from wingrad.errors import FileError
from wingrad.onnx.arrays import write_outputs

_ADAPTER_IMPORT = re.compile(r"^from (wingrad\.check\.adapters\.\w+) import .*$", re.MULTILINE)
_LONGEST_NAME = 60
_PATIENCE = 5  # time limits of a small case, as a script pays for what loads on first use


def write_reproducer(out: str, finding: Finding, options: Options) -> None:
    """Its folder is named by its content, so that a later run adds to `out` and spoils nothing."""
    if finding.failure is None:
        return
    case, oracle, verdict = finding.failure
    model = case.model({name: oracle.result(name) for name in case.outputs}).SerializeToString()
    script = _script(finding, options)
    content = b"".join([model, script.encode(), *(x.tobytes() for x in case.feeds.values())])
    words = "-".join(re.findall("[A-Za-z0-9]+", finding.title))[:_LONGEST_NAME]
    name = f"{words}-{hashlib.sha256(content).hexdigest()[:6]}"
    answers = _numbered("expected", verdict.expected) | _numbered("tolerance", verdict.tolerances)
    try:
        with TemporaryDirectory(".tmp", ".", out) as temporary:
            (draft := Path(temporary, name)).mkdir()
            write_outputs(draft / "inputs.npz", case.feeds)
            write_outputs(draft / "expected.npz", answers)
            (draft / "model.onnx").write_bytes(model)
            (draft / "reproduce.py").write_bytes(script.encode())
            finding.folder = str(_publish(draft, Path(out)))
    except OSError as error:
        raise FileError(f"cannot write a reproducer into {out}: {error.strerror}") from None


def _publish(draft: Path, out: Path) -> Path:
    """A folder that has been edited is the user's, so the draft takes the next free name."""
    files, numbers = os.listdir(draft), count(2)
    folder = out / draft.name
    while os.path.lexists(folder):
        if filecmp.cmpfiles(draft, folder, files, shallow=False)[0] == files:
            return folder
        folder = out / f"{draft.name}-{next(numbers)}"
    return draft.rename(folder)


def _numbered(name: str, arrays: Sequence[Array]) -> dict[str, Array]:
    return {f"{name}_{number}": array for number, array in enumerate(arrays)}


def _script(finding: Finding, options: Options) -> str:
    """What comes from a model or a command line goes in through `repr`, and so stays text."""
    assert finding.failure is not None
    case, oracle, _ = finding.failure
    adapter = adapter_for(options.backend)
    if adapter.package:
        backend = _ADAPTER_IMPORT.sub(lambda found: _source(found[1]), _source(adapter.module))
        expression = adapter.target.partition(":")[2]
    else:
        backend, expression = _needed(_source("wingrad.check.worker"), "load"), "load(TARGET)"
    settings = {
        "FORMAT": 1,
        "FINDING": f"{finding.title}: {finding.message}",
        **({} if adapter.package else {"TARGET": adapter.target}),
        "INPUTS": list(case.feeds),
        "TYPES": [str(oracle.dtypes[name]) for name in case.outputs]
        * (case.relation != "gradient"),
        "SECONDS": round(_PATIENCE * options.time_limit * time_limits(case, oracle), 1),
        "MEMORY_MIB": options.memory,
    }
    main = (Path(__file__).parent / "reproduce.py.txt").read_text(encoding="utf-8")
    return main.format(
        settings="\n".join(f"{name} = {value!r}" for name, value in settings.items()),
        backend=backend.strip(),
        relation=_needed(_source(relations.__name__), case.relation, "mismatches"),
        expression=expression,
        call=case.relation,
    )


def _source(module: str) -> str:
    """Without importing it, which would load the runtime into the lab's own process."""
    spec = find_spec(module)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).read_text(encoding="utf-8")


def _needed(source: str, *names: str) -> str:
    """The functions `names`, and those above them that they call."""
    needed, kept = set(names), []
    for node in reversed(ast.parse(source).body):
        if isinstance(node, ast.FunctionDef) and node.name in needed:
            needed.update(each.id for each in ast.walk(node) if isinstance(each, ast.Name))
            kept.append(ast.get_source_segment(source, node) or "")
    return "\n\n\n".join(reversed(kept))
