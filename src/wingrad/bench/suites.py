"""From a caller's choices to the cases that they select."""

from importlib import import_module

from wingrad.bench.method import Case
from wingrad.bench.options import Options, Suite
from wingrad.errors import ArgumentError


def cases(options: Options) -> list[Case]:
    """Each suite is the module of its name. A case does no work until it is measured."""
    modules = ["gpu"] if options.is_on_gpu else dict.fromkeys(options.suites)
    offered: list[Case] = []
    for name in modules:
        offered += (own := list(import_module(f"wingrad.bench.{name}").cases(options)))
        if not own and options.suites != tuple(Suite):
            raise ArgumentError(f"{name} has nothing to time without the peer pytorch; add that")
    if options.files:
        from wingrad.bench.onnx import file_case

        offered += [file_case(path, options) for path in options.files]
    words = options.filter.lower().split()
    chosen = [case for case in offered if all(word in case.title.lower() for word in words)]
    if offered and not chosen:
        raise ArgumentError(
            f"no case has all of {options.filter!r} in its title; "
            f"titles look like {offered[0].title!r}"
        )
    return chosen
