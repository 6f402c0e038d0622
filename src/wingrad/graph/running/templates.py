"""The compiled programs of one function, which recordings that differ only in sizes share.

The first recording of a form is compiled as it is. The second is generalised with it, and later
ones run that program on Dims, unless they show that a guess about their sizes was wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from weakref import WeakSet

from wingrad.core.dim import Sizes, SizesOfRun
from wingrad.core.locks import ForkSafeLock
from wingrad.core.op import Array
from wingrad.core.precision import allows_tf32
from wingrad.errors import WingradError
from wingrad.graph.program import Program
from wingrad.graph.running.compiling import Compiled, Options
from wingrad.graph.running.generalizing import Generalizer, Pattern, Sample, take_apart

MOST_PROGRAMS = 16
_MOST_SAMPLES = 12

Run = Callable[[Sequence[Array], Sizes], list[Array]]

_clock = count()


class _Template:
    """`weights` tells apart programs that must not take turns with what they derive from those."""

    def __init__(
        self, compiled: Compiled, weights: Hashable, source: Callable[[], Program]
    ) -> None:
        self.compiled: Compiled | None = compiled  # until it has made room for others
        self.weights, self._source, self.last_use = weights, source, next(_clock)

    @cached_property
    def basis(self) -> tuple[Hashable, list[Sample], Pattern]:
        """Its form, the programs that it was made from, and those that it serves."""
        form, sample = take_apart(self._source())
        return form, [sample], Pattern(sample.sizes, {}, [*sample.constants])


class Instance:
    """A template with the sizes and constants of one recording. It keeps the template alive."""

    def __init__(self, template: _Template, sizes: Sizes, constants: Sequence[Array] = ()) -> None:
        self._template, self._sizes, self._constants = template, sizes, constants

    def runner(self) -> Run | None:
        """None if the program has to be compiled again."""
        template = self._template
        compiled, template.last_use = template.compiled, next(_clock)
        if compiled is None or not (self._sizes or self._constants):
            return compiled

        def run(arrays: Sequence[Array], sizes: Sizes) -> list[Array]:
            if isinstance(sizes, SizesOfRun):
                sizes.update(self._sizes)
            else:
                sizes = Sizes(sizes | self._sizes) if sizes else self._sizes
            return compiled([*arrays, *self._constants], sizes)

        return run


class Templates:
    def __init__(self, options: Options) -> None:
        self.options, self.compiled = options, 0  # how many programs, so far
        self._templates, self._lock = WeakSet[_Template](), ForkSafeLock()

    def instance(self, source: Callable[[], Program], weights: Hashable) -> tuple[Instance, Run]:
        """For the program that `source` makes, and would make again."""
        with self._lock.lock:
            program, weights = source(), (weights, allows_tf32())
            may_share = self.options.optimize and not self.options.check_nan
            others = [t for t in self._latest() if may_share and t.weights == weights]
            instance = self._shared(program, others, source) if others else None
            if instance is None:
                instance = Instance(self._compile(program, weights, source), Sizes())
            run = instance.runner()
            assert run is not None
            return instance, run

    def _latest(self) -> list[_Template]:
        usable = [each for each in self._templates if each.compiled is not None]
        return sorted(usable, key=lambda each: -each.last_use)

    def _shared(
        self, program: Program, others: list[_Template], source: Callable[[], Program]
    ) -> Instance | None:
        form, sample = take_apart(program)
        if not (alike := [each for each in others if each.basis[0] == form]):
            return None
        for template in alike:
            if instance := _instance_of(template, sample):
                return instance
        samples = [*max((each.basis[1] for each in alike), key=len), sample]
        if len(samples) > _MOST_SAMPLES:
            return None
        with suppress(WingradError):  # some op needs its sizes as numbers
            generalizer = Generalizer(samples)
            template = self._compile(generalizer.copy(program), alike[0].weights, source)
            template.basis = form, samples, generalizer.pattern
            return _instance_of(template, sample)
        return None

    def _compile(
        self, program: Program, weights: Hashable, source: Callable[[], Program]
    ) -> _Template:
        template = _Template(self.options.compile(program), weights, source)
        self.compiled += 1
        for oldest in self._latest()[MOST_PROGRAMS - 1 :]:
            oldest.compiled = None
        self._templates.add(template)
        return template


def _instance_of(template: _Template, sample: Sample) -> Instance | None:
    pattern = template.basis[2]
    if (sizes := pattern.sizes_for(sample)) is None:
        return None
    pairs = zip(pattern.constants, sample.constants, strict=True)
    return Instance(template, sizes, [array for fixed, array in pairs if fixed is None])
