"""The page of the commands, from the same definitions as their `--help`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from typing import Any

import typer

from wingrad.cli.app import app


def page() -> str:
    group: Any = typer.main.get_command(app)
    lines = ["# Commands\n", _escaped(inspect.cleandoc(group.help))]
    for name, command in group.commands.items():
        lines += _section(name, command)
    return "\n".join(lines)


def _section(name: str, command: Any) -> Iterator[str]:
    context = typer.Context(command)
    usage = " ".join(command.collect_usage_pieces(context))
    yield f"\n## wingrad {name}\n\n```text\nwingrad {name} {usage}\n```\n"
    yield _escaped(inspect.cleandoc(command.help))
    yield "\n| argument | meaning |\n|---|---|"
    for parameter in command.params:
        if record := parameter.get_help_record(context):
            spelling, meaning = (" ".join(text.split()) for text in record)
            yield "| `{}` | {} |".format(spelling.replace("|", r"\|"), _escaped(meaning))
    yield f"\n```sh\n{command.epilog.removeprefix('Example: ')}\n```"


def _escaped(text: str) -> str:
    """Help is plain text, in which these characters stand for themselves."""
    return re.sub(r"\\?([*_|<\[])", r"\\\1", text)
