"""YAML in which every value is text. By YAML's own rules, `01:30:00` is 5400 and `no` is false."""

from __future__ import annotations

from collections import Counter
from typing import Any

from wingrad import extras
from wingrad.errors import FileError
from wingrad.plan.files import read_text

_MOST_DEPTH = 20
_MERGE = "tag:yaml.org,2002:merge"


def read_yaml(path: str) -> Any:
    yaml = extras.require("yaml", "plan", "the planner")

    class Loader(yaml.CSafeLoader):  # type: ignore[misc,name-defined]
        yaml_implicit_resolvers = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}  # noqa: RUF012

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            keys = Counter(str(key.value) for key, _ in node.value if key.tag != _MERGE)
            for key in (key for key, count in keys.items() if count > 1):
                line = node.start_mark.line + 1
                hint = "; is a `-` missing?" * (key in ("name", "run", "runtime"))
                raise FileError(f"{path}: {key!r} is given twice, from line {line} on{hint}")
            return super().construct_mapping(node, deep)

    text, depth = read_text(path), 0
    try:
        for event in yaml.parse(text, Loader):  # building a deep tree would overflow C's stack
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(
                event, yaml.CollectionEndEvent
            )
            if depth > _MOST_DEPTH:
                raise FileError(f"{path} is nested more than {_MOST_DEPTH} deep")
        return yaml.load(text, Loader)
    except (
        yaml.YAMLError,
        RecursionError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
    ) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise FileError(f"{path} is no valid YAML: {cause}") from None
