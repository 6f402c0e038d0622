"""Programs rely on each line of public_names.txt: lines may be added, and arguments appended.

Run as a script, this writes the file anew.
"""

import inspect
from importlib import import_module
from pathlib import Path

import typer

PINNED = Path(__file__).with_name("public_names.txt")
# Their constructors, and these attributes, are no promise.
NOT_MADE_BY_USERS = {
    "InterpolationMode": (),
    "PackedSequence": ("padded", "lengths", "is_trimmed"),
    "Tokenizer": (),
    "dtype": ("kind",),
}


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


def members_of(kind):
    """With those of its private bases, unless a public base has them too."""
    public = [base for base in kind.__mro__[1:] if not base.__name__.startswith("_")]
    bases = [base for base in kind.__mro__[1:] if not any(base in x.__mro__ for x in public)]
    keys = {key for each in (kind, *bases) for key in vars(each) if not key.startswith("_")}
    return {key: getattr(kind, key) for key in keys - {"forward", "extra_repr"}}


def names_in(path):
    module = import_module(path)
    for name in module.__all__:
        member = getattr(module, name)
        if inspect.ismodule(member):
            yield from names_in(f"{path}.{name}")
            continue
        has_arguments = name not in NOT_MADE_BY_USERS
        yield f"{path}.{name}{signature(member) * has_arguments}"
        for key, value in members_of(member).items() if inspect.isclass(member) else ():
            if key not in NOT_MADE_BY_USERS.get(name, ()):
                yield f"{path}.{name}.{key}{signature(value)}"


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
