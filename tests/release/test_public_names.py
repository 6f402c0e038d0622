"""Programs rely on each line of public_names.txt: lines may be added, and arguments appended.

Run as a script, this writes the file anew.
"""

import inspect
from importlib import import_module
from pathlib import Path

import typer

PINNED = Path(__file__).with_name("public_names.txt")


def signature(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ""

    def plain(parameter):
        is_simple = isinstance(parameter.default, int | float | str | tuple | None)
        default = parameter.default if is_simple or parameter.default is parameter.empty else ...
        return parameter.replace(annotation=parameter.empty, default=default)

    shown = [plain(each) for each in parameters if each.name != "self"]
    return str(inspect.Signature(shown)).replace("Ellipsis", "...")


def names_in(path):
    module = import_module(path)
    for name in module.__all__:
        member = getattr(module, name)
        if inspect.ismodule(member):
            yield from names_in(f"{path}.{name}")
            continue
        yield f"{path}.{name}{signature(member) if callable(member) else ''}"
        if inspect.isclass(member):
            for key, value in vars(member).items():
                if not key.startswith("_") and key not in ("forward", "extra_repr"):
                    yield f"{path}.{name}.{key}{signature(value) if callable(value) else ''}"


def flags():
    from wingrad.cli.app import app

    for name, command in typer.main.get_command(app).commands.items():
        for each in command.params:
            yield " ".join(["wingrad", name, *each.opts, *each.secondary_opts])


def public_names():
    return sorted({*names_in("wingrad"), *flags()})


def test_the_public_names_are_those_that_were_promised():
    assert public_names() == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join([*public_names(), ""]))
